cdef bytes predict_outputs(dict outputs, bint as_content)
cdef bytes infer_outputs(dict outputs, str request_id)
