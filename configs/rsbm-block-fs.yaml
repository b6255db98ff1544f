# sbm-block-fs with a prior on which parent the child resembles: the first paper's best
model:
  class_path: kinverify.methods.TriSubject
  init_args:
    form: rsbm
    blockwise: true
    patch_counts: [20, 25, 30]
    trace_weight: 0.1
    vote_weight: 0.08
    alpha: 0.1
    rounds: 5
    stop_early: true
