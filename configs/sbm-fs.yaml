# sbm on the patches that win the vote
model:
  class_path: kinverify.methods.TriSubject
  init_args:
    form: sbm
    blockwise: false
    patch_counts: [20, 25, 30]
    trace_weight: 5.0
    vote_weight: 0.08
