"""Qlib's Alpha158 and LightGBM workflow with walk-forward refits: `python qlib_ranking.py DATA_DIRECTORY BLOCKS.json`.

This runs in Qlib's environment. The features are computed once, and every fit uses all the cores.
"""

import json
import os
import sys
from pathlib import Path

import pandas as pd
import qlib
from qlib.contrib.data.handler import Alpha158
from qlib.contrib.eva.alpha import calc_ic
from qlib.contrib.model.gbdt import LGBModel
from qlib.data.dataset import DatasetH
from qlib.workflow import R

# The values of Qlib's examples/benchmarks/LightGBM/workflow_config_lightgbm_Alpha158.yaml.
PARAMETERS = {
    **{"loss": "mse", "learning_rate": 0.2, "max_depth": 8, "num_leaves": 210},
    **{"colsample_bytree": 0.8879, "subsample": 0.8789, "lambda_l1": 205.6999, "lambda_l2": 580.9768},
}


def main():
    data_directory, blocks = sys.argv[1], json.loads(Path(sys.argv[2]).read_text())
    qlib.init(provider_uri=data_directory, kernels=os.cpu_count())
    handler = Alpha158(
        "members", start_time=blocks[0]["segments"]["train"][0], end_time=blocks[-1]["segments"]["test"][1]
    )
    test_scores = []
    with R.start(experiment_name="benchmark"):
        for block in blocks:
            dataset = DatasetH(handler, {name: tuple(dates) for name, dates in block["segments"].items()})
            model = LGBModel(**PARAMETERS, num_threads=os.cpu_count())
            model.fit(dataset, verbose_eval=0)
            scores = model.predict(dataset)
            test_scores += [scores] if block["split"] == "test" else []
        scores = pd.concat(test_scores)
        labels = handler.fetch(col_set="label", data_key="raw").iloc[:, 0].reindex(scores.index)
        rank_ic = calc_ic(scores, labels)[1].mean()
        R.log_metrics(rank_ic=rank_ic)
        R.save_objects(**{"params.pkl": model, "pred.pkl": scores})
    print("\n" + json.dumps({"quality": float(rank_ic)}))


if __name__ == "__main__":
    main()
