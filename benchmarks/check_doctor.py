"""The steering doctor on a small random Llama. On a GPU, CUDA graphs are on."""

import argparse
import json
import subprocess
import sys
from tempfile import TemporaryDirectory

from models import SHARED_GPU, has_gpu, save_small_llama


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="Compile nothing.")
    is_eager = parser.parse_args().tiny or not has_gpu()
    engine = {"gpu_memory": 0.05, "eager": is_eager, "vllm": SHARED_GPU}
    with TemporaryDirectory() as folder:
        save_small_llama(folder)
        command = ["doctor", "--steering", folder, f"engine={json.dumps(engine)}"]
        sys.exit(subprocess.call([sys.executable, "-m", "sotlab", *command]))


if __name__ == "__main__":
    main()
