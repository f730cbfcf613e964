import json

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import numpy_helper

import outerbound as ob
from outerbound import _core, demo
from outerbound.training.architectures import initialised
from outerbound.training.parameters import Parameters
from outerbound.training.settings import BOUNDS, TRAIN_METHODS

IMAGES, LABELS = demo.draw_digits(600, seed=1)
X = IMAGES / np.float32(255)


def weights(net):
    return net.to_onnx().SerializeToString()


def quick(net="dense-12", x=X[:100], labels=LABELS[:100], **options):
    return ob.train(net, x, labels, **{"eps": 0.02, "epochs": 3, "batch_size": 32, **options})


@pytest.fixture(scope="module")
def trained():
    options = {"epochs": 15, "batch_size": 25, "learning_rate": 1e-2}
    radii = dict.fromkeys(TRAIN_METHODS, 0.08) | {"noise": 0.4}
    return {method: ob.train("dense-32", X, LABELS, method, eps, **options) for method, eps in radii.items()}


@pytest.mark.parametrize("method", TRAIN_METHODS[1:])
def test_robust_training_beats_standard_training(trained, method):
    ball = ob.Ball(X, 0.08)
    if method == "pgd":
        robust, standard = (
            1 - ob.attack(trained[m], ball, LABELS).found.mean() for m in (method, "standard")
        )
    elif method == "noise":
        noisy = X + 0.4 * np.random.default_rng(0).standard_normal(X.shape, np.float32)
        robust, standard = ((trained[m](noisy).argmax(1) == LABELS).mean() for m in (method, "standard"))
    else:
        robust, standard = (
            ob.certify(trained[m], ball, LABELS, BOUNDS[method]).certified.mean()
            for m in (method, "standard")
        )
    assert (trained["standard"](X).argmax(1) == LABELS).mean() > 0.95
    assert robust > standard + (0.03 if method == "noise" else 0.1)


@pytest.mark.parametrize(
    ("name", "activation"),
    [
        ("conv-small", "relu"),
        ("conv-large", "relu6"),
        ("resnet-small", "leaky-relu"),
        ("dense-8-8", "tanh"),
        ("dense", "sigmoid"),
        ("cnn5", "gelu"),
        ("cnn5-tiny", "relu"),
        ("cnn5-slim", "relu"),
        ("cnn7", "relu"),
        *(("cnn3", f) for f in ("softplus", "elu", "gelu-tanh", "silu", "mish", "hard-swish")),
    ],
)
def test_onnxruntime_runs_every_architecture(name, activation):
    net = quick(name, X[:20, :, 4:12, 4:12], LABELS[:20], method="ibp", activation=activation, epochs=1)
    x = X[:5, :, 4:12, 4:12]
    (expected,) = onnxruntime.InferenceSession(weights(net)).run(None, {"input": x})
    np.testing.assert_allclose(net(x), expected, atol=1e-5)


def test_conv_small_is_the_network_of_the_paper():
    net = quick("conv-small", np.zeros((10, 28, 28), np.float32), np.arange(10), method="standard", epochs=1)
    shapes = [tuple(tensor.dims) for tensor in net.to_onnx().graph.initializer if len(tensor.dims) > 1]
    assert shapes == [(16, 1, 4, 4), (32, 16, 4, 4), (100, 1568), (10, 100)]


def test_cnn7_keeps_its_intervals_from_growing():
    net = initialised("cnn7", (3, 8, 8), 10, "relu", seed=0)
    arrays = [numpy_helper.to_array(t) for t in net.to_onnx().graph.initializer if len(t.dims) > 1]
    assert [len(array) for array in arrays] == [64, 64, 128, 128, 128, 512, 10]
    assert [abs(array).sum() / len(array) for array in arrays[:-1]] == pytest.approx([2] * 6, rel=0.05)


def test_a_normalised_network_learns_to_be_certified():
    options = {"epochs": 8, "batch_size": 25, "learning_rate": 0.005, "attack_steps": 1}
    net = ob.train("cnn3", X, LABELS, "mtl-ibp", 0.05, **options)
    assert ob.certify(net, ob.Ball(X, 0.05), LABELS, "ibp").certified.mean() > 0.7


def test_fine_tuning_keeps_the_normalisation_and_the_original():
    start = ob.load(demo.MODEL).normalized(0.01, 0.9)
    before = weights(start)
    net = quick(start, eps=0.1, method="crown", ramp=0)
    ball = ob.Ball(X[:100], 0.1)
    assert (
        ob.robust_loss(net, ball, LABELS[:100], "crown")[0]
        < ob.robust_loss(start, ball, LABELS[:100], "crown")[0]
    )
    assert net.to_onnx().graph.node == start.to_onnx().graph.node
    assert weights(start) == before


@pytest.mark.parametrize("method", ["standard", "pgd", "ibp", "wong-kolter"])
def test_the_seed_decides_and_the_threads_do_not(method):
    first = weights(quick(method=method, batch_size=70, threads=1))
    assert first == weights(quick(method=method, batch_size=70, threads=3))
    assert first != weights(quick(method=method, batch_size=70, seed=1))


@pytest.mark.parametrize("method", ["mtl-ibp", "crown-ibp"])
def test_threads_that_outnumber_the_blocks_change_nothing(method):
    options = {"method": method, "eps": 0.2, "epochs": 2, "batch_size": 40, "attack_steps": 1}
    one, *others = (
        weights(quick("cnn5-slim", X[:40], LABELS[:40], threads=n, **options)) for n in (1, 2, 11)
    )
    assert others == [one, one]


def test_a_ball_stands_for_its_keywords():
    ball = ob.Ball(X[:100], 0.5, norm=2, clip=(0, 1))
    assert weights(quick(x=ball, eps=None)) == weights(quick(eps=0.5, norm=2, clip=(0, 1)))
    assert weights(quick(eps=0.5, train_eps=0.1)) == weights(quick(eps=0.1))


@pytest.mark.parametrize(("kind", "size"), [("snow", 0.5), ("patch", 3)])
def test_a_run_on_a_distortion_resumes(tmp_path, kind, size):
    options = {"x": ob.Distortion(kind, X[:40], size), "labels": LABELS[:40], "eps": None, "attack_steps": 2}
    with pytest.raises(KeyboardInterrupt):
        quick(**options, method="pgd", checkpoint=tmp_path / "state", progress=stop_at(3))
    assert weights(quick(**options, method="pgd", checkpoint=tmp_path / "state")) == weights(
        quick(**options, method="pgd")
    )
    with pytest.raises(ValueError, match="method pgd"):
        quick(**options, method="ibp")


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_steps_match_torch(optimizer):
    random = np.random.default_rng(0)
    ours = random.normal(size=19)
    theirs = torch.tensor(ours, requires_grad=True)
    adam = optimizer == "adam"
    peer = torch.optim.Adam([theirs], 0.1) if adam else torch.optim.SGD([theirs], 0.1, momentum=0.9)
    moments = np.zeros((1 + adam, 19))
    for step in range(6):
        gradient = random.normal(size=19) * step
        theirs.grad = torch.tensor(gradient)
        torch.nn.utils.clip_grad_norm_([theirs], 10)
        theirs.data *= 1 - 0.1 * 0.5
        peer.step()
        assert _core.update(ours, gradient, moments, 0.1, 0.5, 10, step)
    np.testing.assert_allclose(ours, theirs.detach(), atol=1e-6)


def test_thinning_leaves_the_mean_gradient():
    parameters = Parameters(ob.load(demo.MODEL), threads=1)
    regions, labels = (
        _core.Regions.balls(X[:40].reshape(40, -1), np.full(40, 0.01), np.inf, None),
        LABELS[:40],
    )

    def gradient(draws):
        parameters.evaluate(labels, None, regions, "ibp", (0, 1), draws)
        return parameters.gradient().copy()

    full, thinned = gradient(None), [gradient(np.full(40, (k + 0.5) / 100)) for k in range(100)]
    assert np.linalg.norm(thinned[0] - full) > 0.1 * np.linalg.norm(full)
    assert np.linalg.norm(np.mean(thinned, axis=0) - full) < 0.01 * np.linalg.norm(full)


def test_progress_follows_the_schedules_and_the_validation_split():
    reports = []
    net = quick(
        method="crown", epochs=4, batch_size=25, validation=0.25, learning_rate=0.01, progress=reports.append
    )
    assert [(report.step, report.steps) for report in reports] == [(step, 12) for step in range(1, 13)]
    assert [r.current.strength for r in reports] == pytest.approx(np.minimum(np.arange(1, 13) / 6, 1))
    assert [reports[step].current.learning_rate for step in (0, 6)] == pytest.approx([0.01, 0.005])
    held_out = np.random.default_rng([0, 1]).permutation(100)[:25]
    certificate = ob.certify(net, ob.Ball(X[held_out], 0.02), LABELS[held_out], "crown")
    last = reports[-1].history[-1]
    assert last.validation_robust_error == pytest.approx(1 - certificate.certified.mean())
    assert last.validation_error == pytest.approx((certificate.status == "misclassified").mean())
    spoilt = X[:100].copy()
    spoilt[held_out] = 0
    again = quick(x=spoilt, method="crown", epochs=4, batch_size=25, validation=0.25, learning_rate=0.01)
    assert weights(again) == weights(net)


def test_a_smooth_ramp_is_a_fourth_power_and_then_its_tangent():
    reports = []
    quick(method="ibp", epochs=2, batch_size=25, ramp=1, ramp_shape="smooth", progress=reports.append)
    assert [13 * report.current.strength for report in reports] == pytest.approx(
        [1 / 16, 1, 3, 5, 7, 9, 11, 13]
    )


@pytest.mark.parametrize("method", ["mtl-ibp", "sabr"])
def test_a_run_with_every_option_resumes_on_other_threads(tmp_path, monkeypatch, method):
    monkeypatch.setattr("outerbound.training.run.CHECKPOINT_SECONDS", 0)
    options = {"method": method, "batch_size": 50, "epochs": 4, "attack_steps": 2, "clip": (0, 1)}
    options |= {
        "validation": 0.1,
        "l1": 1e-5,
        "average": 0.5,
        "crop": 2,
        "flip": True,
        "ramp_shape": "smooth",
    }
    with pytest.raises(KeyboardInterrupt):
        quick("cnn3", **options, threads=3, checkpoint=tmp_path / "state", progress=stop_at(7))
    resumed = ob.train("cnn3", X[:100], LABELS[:100], eps=0.02, clip=(0, 1), checkpoint=tmp_path / "state")
    assert weights(resumed) == weights(quick("cnn3", **options, threads=1))
    assert weights(resumed) != weights(quick("cnn3", **options | {"flip": False}))


def stop_at(step):
    def progress(report):
        if report.step == step:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("interval", [0, 1e9])
@pytest.mark.parametrize("method", ["pgd", "crown-ibp"])
def test_a_run_stopped_mid_epoch_resumes_to_the_same_weights(tmp_path, monkeypatch, method, interval):
    monkeypatch.setattr("outerbound.training.run.CHECKPOINT_SECONDS", interval)
    whole, resumed, path = [], [], tmp_path / "state"
    expected = quick(method=method, validation=0.03, progress=whole.append)
    with pytest.raises(KeyboardInterrupt):
        quick(method=method, validation=0.03, checkpoint=path, progress=stop_at(7))
    net = quick(method=method, validation=0.03, checkpoint=path, progress=resumed.append)
    assert weights(net) == weights(expected)
    assert resumed[0].step == (5 if interval else 7)
    assert [row[2:] for row in resumed[-1].history] == [row[2:] for row in whole[-1].history]
    assert weights(quick(method=method, validation=0.03, checkpoint=path)) == weights(expected)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"eps": 0.03}, "eps was 0.02 and is now 0.03"),
        ({"epochs": 4}, "epochs was 3 and is now 4"),
        ({"method": "ibp"}, "method was crown-ibp and is now ibp"),
        ({"clip": (0, 1)}, "clip was None"),
        ({"x": X[1:101]}, "data was"),
        ({"labels": LABELS[1:101]}, "labels was"),
        ({"net": "dense-13"}, "network was"),
    ],
)
def test_a_checkpoint_of_other_settings_is_refused_by_name(tmp_path, change, named):
    quick(checkpoint=tmp_path / "state")
    with pytest.raises(ValueError, match=named):
        quick(checkpoint=tmp_path / "state", **change)


def test_a_damaged_or_newer_checkpoint_is_refused_and_kept(tmp_path):
    path = tmp_path / "state.npz"
    quick(checkpoint=path)
    whole = path.read_bytes()
    with np.load(path) as archive:
        arrays = dict(archive)
    for contents in (b"", b"text", whole[:2000]):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="not a checkpoint"):
            quick(checkpoint=path)
        assert path.read_bytes() == contents
    np.savez(path, **arrays | {"header": json.dumps(json.loads(str(arrays["header"])) | {"version": 3})})
    with pytest.raises(ValueError, match="version 3"):
        quick(checkpoint=path)


@pytest.mark.parametrize("method", ["standard", "pgd", "ibp", "wong-kolter"])
def test_divergence_stops_with_advice_and_keeps_a_good_checkpoint(tmp_path, monkeypatch, method):
    monkeypatch.setattr("outerbound.training.run.CHECKPOINT_SECONDS", 0)
    with pytest.raises(ob.Error, match=r"Lower the learning rate.*last good checkpoint"):
        quick(method=method, learning_rate=1e30, checkpoint=tmp_path / "state")
    with np.load(tmp_path / "state") as archive:
        assert abs(archive["values"]).max() < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": LABELS[:99]}, "100 class indices"),
        ({"labels": LABELS[:100] - 1}, "label -1"),
        ({"labels": LABELS[:100] + 0.5}, "out of range"),
        ({"labels": np.zeros(100)}, "two classes"),
        ({"net": ob.load(demo.MODEL), "labels": LABELS[:100] + 1}, "label 10"),
        ({"net": ob.load(demo.MODEL), "x": X[:100, :, 1:]}, "the model takes"),
        ({"net": ob.load(demo.MODEL), "activation": "tanh"}, "keeps its own"),
        ({"net": "conv-small", "x": X[:100].reshape(100, -1)}, "needs images"),
        ({"net": "dense-999999999"}, "limit"),
        ({"net": "vgg"}, "conv-small"),
        ({"x": X[:100] * np.nan}, "NaN"),
        ({"x": X[:0], "labels": []}, "no samples"),
        ({"x": ob.Ball(X[:100], 0.1)}, "eps cannot be given"),
        ({"eps": None}, "give eps"),
        ({"method": "alpha-crown"}, "choose from standard, pgd"),
        ({"validation": 1}, "leaves none"),
        ({"ramp": 2}, "ramp"),
        ({"method": "sabr", "norm": 2}, "only the norm inf"),
        ({"bound_share": 2}, "bound_share"),
        ({"method": "pgd", "regularizer": 1}, "neurons' bounds"),
        ({"net": ob.load(demo.MODEL), "batch_norm": True}, "no batch normalisation"),
        ({"batch_norm": True, "batch_size": 1}, "two samples"),
        ({"batch_norm": "no"}, "True or False"),
        ({"init": "he"}, "uniform, ibp"),
        ({"crop": 16}, "need images"),
        ({"x": X[:100].reshape(100, -1), "flip": True}, "need images"),
        ({"epochs": 0}, "epochs"),
        ({"epochs": 10**9}, "epochs"),
        ({"learning_rate": np.nan}, "learning_rate"),
        ({"plain_mix": (1, 0, 1)}, "plain_mix"),
        ({"checkpoint": "missing/folder/state"}, "does not exist"),
    ],
)
def test_bad_input_is_refused_before_the_first_step(options, message):
    with pytest.raises(ValueError, match=message) as refusal:
        quick(progress=stop_at(1), **options)
    assert isinstance(refusal.value, ob.Error)
