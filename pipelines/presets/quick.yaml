# dermai init --preset quick --data SOURCE && dvc repro
# One frozen backbone with one head, for your own images. `--backbone NAME` picks another.
# docs/results.md gives its time and scores.
preset: quick
data: {source: ham10000}
split: {folds: 5}
augment: {per_class: 0}
train:
  heads: [tl]
  pooling: moments
  components: 512
  views: 2048
  kernel_share: 0.7
  units: [256]
  feature_noise: 0.6
  epochs: 30
  batch_size: 128
  learning_rate: 0.002
  weight_decay: 1.0
backbones:
  dinov2_small: {weights: hub, input_size: 224}
ensembles: {}
tune: {trials: 0}
decision: {prior_power: 0.65, critical_sensitivity: 0.82}
studies:
  leakage: {backbones: [dinov2_small], input_size: 112, seeds: 3}
