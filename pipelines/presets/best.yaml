# dermai init --preset best && dvc repro
# Four frozen backbones and one fine-tuned, from Hugging Face. Expect over an hour and a half on two cores.
# See docs/results.md.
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
  batch_size: 128
  learning_rate: 0.002
  weight_decay: 1.0
backbones:
  dinov2_small: {weights: hub, input_size: 224, views: 2048}
  efficientnetv2_s: {weights: hub, input_size: 288}
  convnext_tiny: {weights: hub, input_size: 256}
  dinov2_base: {weights: hub, input_size: 224, framing: centre}
  dinov2_large: {weights: hub, input_size: 224}
ensembles: {}
tune: {trials: 100}
decision: {prior_power: 0.65, critical_sensitivity: 0.82}
studies:
  leakage: {backbones: [efficientnetv2_s], input_size: 112, seeds: 3}
