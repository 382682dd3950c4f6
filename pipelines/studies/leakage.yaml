# `dermai study leakage`: the same networks split by lesion, by image, and as the paper does.
stages:
  leakage:
    wdir: ../..
    cmd: dermai stage leakage
    params: [studies.leakage, train, backbones, augment, split.test_share, evaluate]
    deps: [data/raw, data/split.csv, stamps/weights, stamps/code/leakage]
    outs:
      - reports/leakage.csv: {cache: false}
      - reports/leakage.json: {cache: false}
