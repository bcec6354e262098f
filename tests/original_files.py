"""Small files in the formats in which the four data sets are published."""

import gzip
import io
import pickle
import struct
import tarfile

import numpy as np
import scipy.io


def arrays(name):
    """The images and labels that the files of `name` hold: 10 for training, then 2."""
    shape = (28, 28, 1) if name == "fashion_mnist" else (32, 32, 3)
    images = np.random.default_rng(0).integers(0, 256, (12, *shape), np.uint8)
    return images, np.uint8(np.arange(12) % 10 * (11 if name == "cifar100" else 1))


def fashion_mnist():
    images, labels = arrays("fashion_mnist")
    files = {}
    for split, rows in (("train", slice(10)), ("t10k", slice(10, 12))):
        for part, array in (("images-idx3", images[rows, ..., 0]), ("labels-idx1", labels[rows])):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            files[f"{split}-{part}-ubyte.gz"] = gzip.compress(header + array.tobytes())
    return files


def svhn():
    images, labels = arrays("svhn")
    files = {}
    for split, rows in (("train", slice(10)), ("test", slice(10, 12))):
        buffer, y = io.BytesIO(), np.where(labels[rows] == 0, 10, labels[rows])
        scipy.io.savemat(buffer, {"X": np.moveaxis(images[rows], 0, -1), "y": y[:, None]})
        files[f"{split}_32x32.mat"] = buffer.getvalue()
    return files


def cifar(classes, version):
    images, labels = arrays(f"cifar{classes}")
    planes = images.transpose(0, 3, 1, 2).reshape(12, -1)
    names = [f"class_{i}" for i in range(classes)]
    if classes == 10:
        batches = {f"data_batch_{i + 1}": slice(2 * i, 2 * i + 2) for i in range(5)}
        batches["test_batch"], fine, columns = slice(10, 12), "", [labels]
        meta = "batches.meta" if version == "python" else "batches.meta.txt"
    else:
        batches, fine = {"train": slice(10), "test": slice(10, 12)}, "fine_"
        columns = [labels // 5, labels]
        meta = "meta" if version == "python" else "fine_label_names.txt"
    if version == "binary":
        records = np.column_stack([*columns, planes])
        files = {f"{name}.bin": records[rows].tobytes() for name, rows in batches.items()}
        return files | {meta: "\n".join([*names, "\n"]).encode()}
    files = {
        name: {"data": planes[rows], f"{fine}labels": labels[rows].tolist()}
        for name, rows in batches.items()
    }
    files[meta] = {f"{fine}label_names": names}
    return {name: pickle.dumps(content, protocol=4) for name, content in files.items()}


def cifar_archive(classes, version):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in cifar(classes, version).items():
            member = tarfile.TarInfo(f"cifar-{classes}/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return {f"cifar-{classes}-{version}.tar.gz": buffer.getvalue()}


def downloads(name):
    """The files as TFDS downloads them."""
    if name.startswith("cifar"):
        return cifar_archive(int(name[5:]), "binary")
    return {"fashion_mnist": fashion_mnist, "svhn": svhn}[name]()


def write(files, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def assert_holds(dataset, name):
    images, labels = arrays(name)
    np.testing.assert_array_equal(np.concatenate([dataset.x_train, dataset.x_test]), images)
    np.testing.assert_array_equal(np.concatenate([dataset.y_train, dataset.y_test]), labels)
    assert (len(dataset.x_test), len(dataset.class_names)) == (2, 100 if "100" in name else 10)
