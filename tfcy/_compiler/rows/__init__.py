"""Proves that each row of a run's results depends on the same row of its inputs alone.

A value follows the rows if that of two batches in one run is those of the two runs, joined along
one axis. That axis has the batch's rows or their items, such as words: see `sizes`.

| Module | Does |
|---|---|
| `tracer`, `roles` | follows that axis through the primitives that ops decompose into |
| `stand_ins` | has the primitives that only the proof adds |
| `bounds` | knows the range of a value's elements, and of its padding |
| `positions`, `idioms` | add the `facts` about what shifts with the batch, such as row splits |
| `ops`, `indexing`, `sparse`, `ragged`, `lists` | have the rules for other ops |
| `walk`, `loops` | apply the rules to a graph, with its control flow |
| `proof` | describes the inputs, checks the outputs, and gives the verdict |
"""
