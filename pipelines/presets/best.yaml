# dermai init --preset best && dvc repro
# Frozen backbones from Hugging Face, their ensemble `tuned`, and `compact`, which exports to one small file.
# docs/results.md gives its time and scores.
preset: best
data: {source: ham10000}
split: {folds: 5}
augment: {per_class: 0}
train:
  heads: [tl]
  pooling: moments
  components: 512
  views: 1280
  units: [256]
  feature_noise: 0.6
  epochs: 30
  batch_size: 128
  learning_rate: 0.002
  weight_decay: 1.0
backbones:
  dinov2_small: {name: compact, weights: hub, input_size: 224, int8: true, components: 224, views: 2048}
  efficientnetv2_s: {weights: hub, input_size: 288}
  dinov2_base: {weights: hub, input_size: 224, framing: centre}
  dinov2_large: {weights: hub, input_size: 224}
ensembles: {}
tune: {trials: 100}
decision: {prior_power: 0.85, critical_sensitivity: 0.86}
studies:
  leakage: {backbones: [efficientnetv2_s], input_size: 112, seeds: 3}
