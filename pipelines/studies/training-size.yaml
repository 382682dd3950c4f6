# `dermai study training-size`: every network under K2, K4, K5 and K10.
stages:
  training_size:
    wdir: ../..
    cmd: dermai stage training_size
    params: [studies.training_size, train, backbones, split, augment, decision]
    deps: [data/raw, data/split.csv, data/augmented, models/networks, stamps/weights, stamps/code/training_size]
    outs:
      - reports/training_size.csv: {cache: false}
      - reports/training_size.json: {cache: false}
