# Converts between float32 and bfloat16, which halves the size of a message.
#
# A bfloat16 is the top 16 bits of a float32, held in a uint16. All arrays are (values,).

cdef enum:
    BFLOAT16_NAN = 0x7FC0


def to_bfloat16(
    const float[::1] values,  # (values,)
):
    """Returns the nearest bfloat16 of each value. A tie goes to the even one."""
    result = np.empty(values.shape[0], np.uint16)
    cdef unsigned short[::1] out = result
    cdef Py_ssize_t i
    cdef uint32_t bits, odd, rounded
    with nogil:
        for i in range(values.shape[0]):
            memcpy(&bits, &values[i], sizeof(float))
            odd = (bits >> 16) & 1
            rounded = (bits + 0x7FFFU + odd) >> 16
            # Rounding could turn a NaN into a number.
            out[i] = rounded if values[i] == values[i] else <uint32_t>BFLOAT16_NAN
    return result


def from_bfloat16(
    const unsigned short[::1] values,  # (values,)
    float[::1] out,  # OUT (values,)
):
    """Widens each bfloat16 to the float32 of the same value."""
    require(values.shape[0] == out.shape[0], "out must have the length of the values")
    cdef Py_ssize_t i
    cdef uint32_t bits
    with nogil:
        for i in range(values.shape[0]):
            bits = <uint32_t>values[i] << 16
            memcpy(&out[i], &bits, sizeof(float))
