"""What tfcy uses of other libraries' internals. Each test fails when its workaround breaks."""

import numpy as np
import pytest

from tfcy._tables.columns.containers import Table


def test_pandas_gives_a_columns_array_without_making_a_series(monkeypatch):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame([[1.5, 2, 3.5], [4.5, 5, 6.5]], columns=["a", "b", "a"])
    expected = [frame.iloc[:, position].to_numpy() for position in range(3)]
    table = Table(frame)
    monkeypatch.delattr(Table, "__getitem__")  # the way through pandas's public interface
    for position, column in enumerate(expected):
        np.testing.assert_array_equal(table.plain(position), column, strict=True)
        assert np.shares_memory(table.plain(position), column)
