"""Wong and Kolter's Table 1 from scratch: `python bench/table1.py FOLDER [DATA]`, by default on mnist.

The models go into FOLDER. Run it again to continue: finished models are kept, and a killed run resumes.
"""

import json
import subprocess
import sys
from pathlib import Path

from outerbound.cli.display import show_table
from outerbound.cli.report import error_columns

RECIPES = {
    "standard": "--method standard --epochs 6",
    "pgd": "--method pgd --epochs 4 --attack-steps 7",
    "ibp": "--method ibp --train-eps 0.2 --epochs 30",
    "wong-kolter": "--method wong-kolter --arch ibp.onnx --ramp 0 --epochs 5",
}


def outerbound(folder: Path, command: list[str], options: str) -> str:
    line = [sys.executable, "-m", "outerbound", *command, "--eps", "0.1", *options.split()]
    return subprocess.run(line, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def main(folder: Path, data: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    source = str(Path(data).resolve()) if Path(data).exists() else data
    errors = {}
    for name, recipe in RECIPES.items():
        model = f"{name}.onnx"
        if not (folder / model).exists():
            outerbound(folder, ["train", source], f"{recipe} --validation 0.03 --out {model}")
        counts = outerbound(folder, ["certify", model, source], "--method wong-kolter --attack --json")
        errors[name] = error_columns(json.loads(counts))
        print(name, errors[name], file=sys.stderr)
    show_table(["training", *errors["standard"]], [[name, *row.values()] for name, row in errors.items()])


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else "mnist")
