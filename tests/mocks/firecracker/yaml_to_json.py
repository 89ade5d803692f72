"""The fake starts for each sandbox, and YAML is slow to read."""

import json
import sys

import yaml

json.dump(yaml.safe_load(sys.stdin), sys.stdout, default=str)
