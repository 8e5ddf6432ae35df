# Converts between float32 and bfloat16, which halves the size of a message.
#
# A bfloat16 is the top 16 bits of a float32, held in a uint16. All arrays are (values,).

cdef enum:
    BFLOAT16_NAN = 0x7FC0


cdef inline unsigned short narrowed(float value) noexcept nogil:
    """The nearest bfloat16. A tie goes to the even one."""
    cdef uint32_t bits
    memcpy(&bits, &value, sizeof(float))
    cdef uint32_t odd = (bits >> 16) & 1
    cdef uint32_t rounded = (bits + 0x7FFFU + odd) >> 16
    return rounded if value == value else <uint32_t>BFLOAT16_NAN  # Rounding could make it a number.


cdef inline float widened(unsigned short half) noexcept nogil:
    cdef uint32_t bits = <uint32_t>half << 16
    cdef float value
    memcpy(&value, &bits, sizeof(float))
    return value


def to_bfloat16(
    const float[::1] values,  # (values,)
):
    """Returns the nearest bfloat16 of each value."""
    result = np.empty(values.shape[0], np.uint16)
    cdef unsigned short[::1] out = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(values.shape[0]):
            out[i] = narrowed(values[i])
    return result


def from_bfloat16(
    const unsigned short[::1] values,  # (values,)
    float[::1] out,  # OUT (values,)
):
    """Widens each bfloat16 to the float32 of the same value."""
    require(values.shape[0] == out.shape[0], "out must have the length of the values")
    cdef Py_ssize_t i
    with nogil:
        for i in range(values.shape[0]):
            out[i] = widened(values[i])
