import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mpi_ps.engines.ps.sparse.stripes import FeatureStripes, Sample


def fields(spacing):
    """26 fields whose commonest values stand at the multiples of a round number."""
    features = np.random.default_rng(0).zipf(1.2, (4000, 26)) % spacing + spacing * np.arange(26)
    return Sample(4000, features.ravel(), np.arange(4000).repeat(26))


@given(features=st.integers(1, 3000), servers=st.integers(1, 40))
def test_every_feature_and_special_row_has_a_row_of_its_own_on_one_server(features, servers):
    stripes = FeatureStripes.dealt(features, servers, Sample(1, np.zeros(1, np.int64), np.zeros(1, np.int64)))
    places = {}
    for server in range(servers):
        for stripe in stripes.held_by(server):
            for i, feature in enumerate(stripes.features_in(stripe)):
                places[feature] = (server, stripes.first_row(stripe) + i)
        for number in range(2):
            if (row := stripes.special_row(number, server)) is not None:
                places[features + number] = (server, row)
    assert sorted(places) == list(range(features + 2)) and len(set(places.values())) == features + 2
    assert all(row < len(stripes.held_by(server)) * stripes.length for server, row in places.values())


@given(servers=st.sampled_from([2, 3, 16, 64]), spacing=st.sampled_from([40_000, 65_536, 10**6]))
def test_servers_get_nearly_equal_shares_of_the_entries_and_the_memory(servers, spacing):
    stripes = FeatureStripes.dealt(26 * spacing, servers, fields(spacing))
    assert stripes.loads.max() * servers < (1.05 if servers <= 16 else 1.3)
    assert np.bincount(stripes.server_of).max() == -(-len(stripes) // servers)
