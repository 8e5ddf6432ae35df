"""Trains xLearn's factorisation machine on 2 threads, or predicts with it.

usage: xlearn_fm.py train DATA MODEL SETTINGS_JSON  |  xlearn_fm.py predict DATA MODEL OUTPUT
"""

import json
import os
import sys

import xlearn

os.environ.setdefault("USER", "peer")  # It names its log after this, and crashes without.
verb, data, model, last = sys.argv[1:]
machine = xlearn.create_fm()
machine.disableNorm()  # It would shrink the pairs' terms, and costs AUC here.
if verb == "train":
    machine.setTrain(data)
    machine.setQuiet()
    machine.fit({"task": "binary", "k": 8, "nthread": 2} | json.loads(last), model)
else:
    machine.setTest(data)
    machine.setSigmoid()
    machine.predict(model, last)
