# sbm with a matrix for each selected patch, combined by a linear SVM
model:
  class_path: kinverify.methods.TriSubject
  init_args:
    form: sbm
    blockwise: true
    patch_counts: [20, 25, 30]
    trace_weight: 0.1
    vote_weight: 0.08
