# Qin et al.: one matrix from both parents to the child, on the whole face
model:
  class_path: kinverify.methods.TriSubject
  init_args:
    form: abm
    blockwise: false
    patch_counts: null
    trace_weight: 5.0
