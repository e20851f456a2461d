import numpy as np
import pandas as pd
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from vcodes.membership import among, distinct

ids = st.lists(st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1))
names = st.lists(st.text("aü/", max_size=2))
holders = st.sampled_from([list, pd.Series, lambda values: pa.table({"": values})[0]])


@given(st.tuples(ids, ids) | st.tuples(names, names), holders, holders | st.just(set))
def test_among_is_in(pair, first, second):
    values, others = pair
    assert among(first(values), second(others)).tolist() == [v in others for v in values]


@given(ids)
def test_distinct_is_a_sorted_set(values):
    assert distinct(np.array(values, np.int64)).tolist() == sorted(set(values))
