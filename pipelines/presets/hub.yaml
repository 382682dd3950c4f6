# dermai init --preset hub && dvc repro
# Seven frozen backbones with weights from Hugging Face. docs/results.md gives its scores.
# resnet50 stands in for resnet101, resnet18 for nasnet_mobile, dinov2_small for mobilenet, vit_base for efficientnet_b7.
preset: hub
data: {source: ham10000}
split: {folds: 10}
augment: {per_class: 300}
train: {components: 512, views: 1280, units: [256], epochs: 10, batch_size: 128, learning_rate: 0.001}
backbones:
  resnet50: {weights: hub, input_size: 96}
  dinov2_small: {weights: hub, input_size: 224, components: 1024}
  resnet18: {weights: hub, input_size: 112}
  densenet201: {weights: hub, input_size: 160}
  inception_v3: {weights: hub, input_size: 107}
  vit_base: {weights: hub, input_size: 80}
  efficientnet_b3: {weights: hub, input_size: 160}
ensembles:
  ebdl-1: {rule: weighted, members: [tl-dinov2_small, tl-efficientnet_b3, tl-inception_v3]}
  ebdl-2: {rule: voting, members: [tl-resnet18, tl-resnet50, tl-vit_base]}
  ebdl-3: {rule: voting, members: [tl-resnet50, tl-dinov2_small, tl-inception_v3]}
  ebdl-4: {rule: weighted, members: [tl-dinov2_small, tl-vit_base, tl-resnet50, tl-densenet201]}
  ebdl-5: {rule: stack, members: [tl-resnet50, tl-dinov2_small, tl-inception_v3]}
  ebdl-6: {rule: stack, members: [tl-densenet201, tl-resnet50, tl-resnet18]}
  aeebdl-1: {rule: attention, members: [aetl-resnet50, aetl-dinov2_small, aetl-inception_v3]}
  aeebdl-2: {rule: attention, members: [aetl-dinov2_small, aetl-inception_v3, aetl-resnet18]}
  aeebdl-3:
    rule: attention
    members: [aetl-resnet50, aetl-dinov2_small, aetl-inception_v3, aetl-efficientnet_b3, aetl-vit_base, aetl-densenet201]
tune: {trials: 100}
studies:
  leakage: {backbones: [resnet18, efficientnet_b3], input_size: 112, seeds: 3, epochs: 10}
