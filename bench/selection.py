"""The rows that `--only` names."""


def chosen(rows, only):
    """Return the rows whose `key` is in `only`, or all without that. "a" also names each "a:b"."""
    if not only:
        return rows
    names = [{row.key, row.key.partition(":")[0]} for row in rows]
    if unknown := set(only).difference(*names):
        keys = ", ".join(row.key for row in rows)
        raise SystemExit(f"no such row: {', '.join(sorted(unknown))}; the rows are {keys}")
    return [row for row, own in zip(rows, names, strict=True) if own & set(only)]
