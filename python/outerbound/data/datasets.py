"""Well-known data sets in their published formats, read from a folder or downloaded once."""

import os
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from outerbound.base.errors import InputError
from outerbound.base.types import Array
from outerbound.data.arrays import Stored, read_array, reading, spool


@dataclass(frozen=True)
class Source:
    """Where a data set is published: for each split, its files and their MD5 sums."""

    url: str
    files: dict[str, dict[str, str]]


def _idx_source(url: str, *sums: str) -> Source:
    return Source(
        url,
        {
            "train": {"train-images-idx3-ubyte.gz": sums[0], "train-labels-idx1-ubyte.gz": sums[1]},
            "test": {"t10k-images-idx3-ubyte.gz": sums[2], "t10k-labels-idx1-ubyte.gz": sums[3]},
        },
    )


_CIFAR_ARCHIVE = "cifar-10-binary.tar.gz"
_CIFAR_FOLDER = "cifar-10-batches-bin"
_CIFAR_BATCHES = {"train": [f"data_batch_{k}.bin" for k in range(1, 6)], "test": ["test_batch.bin"]}
_CIFAR_RECORD = 1 + 3 * 32 * 32

SOURCES = {
    "mnist": _idx_source(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
    "fashion-mnist": _idx_source(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
    "cifar10": Source(
        "https://www.cs.toronto.edu/~kriz/",
        {split: {_CIFAR_ARCHIVE: "c32a1d4ab5d03f1284b67883e8d87530"} for split in _CIFAR_BATCHES},
    ),
    "svhn": Source(
        "http://ufldl.stanford.edu/housenumbers/",
        {
            "train": {"train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373"},
            "test": {"test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3"},
        },
    ),
}


def find_published(folder: Path, split: str) -> tuple[Stored, Array] | None:
    """Images (channels first) and labels of whichever data set the folder holds."""
    found = (read(folder, split) for read in (_read_idx_pair, _read_cifar, _read_svhn))
    return next(filter(None, found), None)


def expected_files(split: str) -> str:
    return ", ".join(dict.fromkeys("or " + " and ".join(source.files[split]) for source in SOURCES.values()))


def read_named(name: str, split: str) -> tuple[Stored, Array]:
    """A data set from the cache. Files already there are used as they are; downloads are checked."""
    import pooch

    folder = Path(os.environ.get("OUTERBOUND_DATASETS") or pooch.os_cache("outerbound")).expanduser() / name
    read = {"cifar10": _read_cifar, "svhn": _read_svhn}.get(name, _read_idx_pair)
    if (found := read(folder, split)) is not None:
        return found
    source = SOURCES[name]
    for file, md5 in source.files[split].items():
        if (folder / file).exists():
            continue
        try:
            pooch.retrieve(source.url + file, f"md5:{md5}", file, folder)
        except OSError as error:
            raise InputError(
                f"cannot download {source.url}{file} ({type(error).__name__}); put that file into {folder}"
            ) from error
        except ValueError as error:
            raise InputError(f"the download of {source.url}{file} lacks the published checksum") from error
    found = read(folder, split)
    assert found is not None
    return found


def _read_idx_pair(folder: Path, split: str) -> tuple[Stored, Array] | None:
    paths = []
    for name in SOURCES["mnist"].files[split]:
        plain = name.removesuffix(".gz")
        # Some archivers restore the name stored inside, which has a dot before "idx".
        spellings = (folder / plain, folder / plain.replace("-idx", ".idx"), folder / name)
        if (path := next(filter(Path.is_file, spellings), None)) is None:
            return None
        paths.append(path)
    images, labels = map(read_array, paths)
    return images.reshape((len(images), 1, *images.shape[1:])) if images.ndim == 3 else images, labels[:]


def _read_cifar(folder: Path, split: str) -> tuple[Array, Array] | None:
    names = _CIFAR_BATCHES[split]
    unpacked = [f for f in (folder, folder / _CIFAR_FOLDER) if all((f / name).is_file() for name in names)]
    if unpacked:
        path = unpacked[0]
        batches: Iterator[bytes] = ((path / name).read_bytes() for name in names)
    elif (path := folder / _CIFAR_ARCHIVE).is_file():
        batches = _archived(path, names)
    else:
        return None
    with reading(path):
        records = spool(map(_whole_records, batches), np.uint8, (_CIFAR_RECORD,))
    return records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0]


def _archived(path: Path, names: list[str]) -> Iterator[bytes]:
    try:
        with tarfile.open(path) as archive:
            for name in names:
                member = archive.getmember(f"{_CIFAR_FOLDER}/{name}")
                file = archive.extractfile(member) if member.size <= 10_000 * _CIFAR_RECORD else None
                if file is None:
                    raise InputError(f"{name} is not a batch of at most 10,000 images")
                yield file.read()
    except (tarfile.TarError, KeyError) as error:
        raise InputError(f"not the binary version of CIFAR-10: {error}") from None


def _whole_records(batch: bytes) -> bytes:
    if len(batch) % _CIFAR_RECORD:
        raise InputError(f"a batch is truncated: its records have {_CIFAR_RECORD} bytes each")
    return batch


def _read_svhn(folder: Path, split: str) -> tuple[Array, Array] | None:
    path = folder / f"{split}_32x32.mat"
    if not path.is_file():
        return None
    from scipy.io import matlab

    with reading(path), path.open("rb") as file:
        try:
            stored = matlab.loadmat(file, variable_names=("X", "y"))
        except (OSError, IndexError, TypeError, matlab.MatReadError) as error:
            raise InputError(f"the file is truncated or damaged: {error}") from None
        if "X" not in stored or "y" not in stored or stored["X"].ndim != 4:
            raise InputError("expected SVHN's arrays X, of shape (32, 32, 3, images), and y")
    return stored["X"].transpose(3, 2, 0, 1), stored["y"].ravel() % 10  # The digit 0 is stored as 10.
