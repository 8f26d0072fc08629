"""The few primitives that TensorFlow's ops decompose into.

Each file has all that concerns one primitive, or a few close relatives: a subclass of `Primitive`,
and the function that adds it to a builder, which works out its shape and folds what it can.

| File | Primitives |
|---|---|
| `ends`, `lookup_table` | `Input`, `Variable`, `ConstantValue`, `Integers`, `Result`, tables |
| `views`, `frames` | `Reshape`, `Broadcast`, `Transpose`, `Slice`, `Patches`, `Frames`, `Copy` |
| `concat`, `pad`, `gather`, `overwrite` | `Concat`, `Pad`, `Gather` and `Overwrite`, which move |
| `map`, `casts`, `bucketize` | `Map` and `Bucketize`, which work element by element |
| `row_kernel`, `columns` | `RowKernel` and `Columns`, which work along one axis |
| `products/` | `Product`, `Attention` and `Winograd`, and those that lay out their operands |
| `window`, `normalize` | `Window` and `Normalize` |
| `loop`, `carrying` | `Loop` and its parts |
| `measure` | `Measure`, by which a size depends on values |
| `routine`, `row_routine` | `Routine` and `RowRoutine`, for irregular work |

`base` has the class `Primitive`, whose parameters `record` provides for. `interfaces` says what a
primitive may ask of other code.
"""
