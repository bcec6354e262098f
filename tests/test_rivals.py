"""The mechanism of each method that the paper compares against."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import special, stats

import campal_jax
from campal_jax import UserError
from campal_jax.acquire.clusters import unit_norm
from campal_jax.augment.policy import randaugment
from campal_jax.augment.views import Augmenter, PoolViews
from campal_jax.data.pool import Pool
from campal_jax.learners import bgadl
from campal_jax.models.scan import Scanner
from campal_jax.runtime import sharding
from campal_jax.selectors import bald, core_gcn, lada, sraal, ta_vaal
from campal_jax.selectors.typiclust import typiclust
from campal_jax.selectors.vaal import AnnotatedPool, Annotations
from campal_jax.training.batches import Examples
from campal_jax.training.contrastive import self_supervised
from campal_jax.training.objective import Batch, Net
from tests.support import KEY, PLAIN, Method, stripes, tiny_settings

DATA = stripes()
IMAGES, LABELS = DATA["x_train"], DATA["y_train"]
POOL = Pool(IMAGES).reveal(np.arange(30), LABELS[:30])
RNG = np.random.default_rng
SMALL_VAAL = {"effort": 1, "width": 16}


def method_of(name, steps, changes=None):
    return Method.tiny(PLAIN | {"strategy.name": name, "train.steps": steps} | (changes or {}))


def learner_of(*arguments):
    return method_of(*arguments).learner


def scene_of(fit, pool=POOL):
    scanners = (Scanner.of(fit.model, pool.images, x) for x in (pool.unlabeled, pool.labeled))
    return campal_jax.Scene(*scanners, 0, pool.labels, fit.train, fit.helpers)


def views_of(images):
    return PoolViews(KEY, Augmenter(), images, np.arange(len(images)))


def test_cal_asks_for_the_images_that_a_shift_changes():
    def by_one_pixel(images):
        return np.asarray(images)[:, 4, 5, :1] * np.array([0.05, -0.05]) + np.array([-6, 6])

    # The flat images are the more uncertain, but no crop changes them.
    images = np.full((20, 8, 10, 3), 120, np.uint8)
    images[[3, 11, 17]] = 255 * (np.arange(10) % 2)[:, None]
    assert sorted(campal_jax.select(KEY, by_one_pixel, images, 3, strategy="cal")) == [3, 11, 17]


def test_bald_scores_disagreement_and_not_mere_uncertainty():
    model = learner_of("bald", 30).fit(KEY, POOL, {}).model
    features = np.vstack([model(IMAGES).features, np.zeros(24, np.float32)])
    head = model.variables["params"]["head"]
    masks = np.asarray(bald.WITH_DROPOUT.mask(KEY, (20, 24)))
    p = special.softmax((features[:, None] * masks @ head["kernel"] + head["bias"]) / 4, axis=-1)
    expected = special.entr(p.mean(1)).sum(-1) - special.entr(p).sum(-1).mean(1)
    found = bald.mutual_information(model.backbone, model.variables, KEY, features, 1.0)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert abs(found[-1]) < 1e-5 < found[:-1].min()
    undropped = learner_of("margin", 30).fit(KEY, POOL, {}).model
    assert not np.allclose(undropped(IMAGES).logits, model(IMAGES).logits, atol=1e-2)


def test_bald_asks_for_the_ambiguous_images_despite_label_smoothing():
    images, blends = IMAGES.copy(), np.arange(90, 100)
    images[blends] = IMAGES[blends] // 2 + IMAGES[blends + 1] // 2
    pool = dataclasses.replace(POOL, images=images)
    _, query = method_of("bald", 100).cycle(pool, 5)
    assert np.isin(query.indices, blends).all()
    assert bald.sharpening(0, 10) == 1


@functools.cache
def bgadl_cycle(steps):
    return method_of("bgadl", steps).cycle(POOL, 6)


@pytest.mark.slow
def test_bgadls_generator_learns_to_reconstruct_and_to_draw_a_class():
    def error(fit):
        made = bgadl.reconstruct(fit.helpers, views_of(IMAGES), LABELS, 3)
        return np.square(made / 255 - IMAGES / 255).mean()

    fit, _ = bgadl_cycle(150)
    assert error(fit) < error(bgadl_cycle(1)[0]) / 3
    noise = RNG(0).normal(size=(101, bgadl.LATENT))
    drawn = bgadl.VaeGan(**fit.helpers).generate(noise, np.eye(3)[LABELS], IMAGES.shape[1:])
    realness = bgadl.VaeGan(**fit.helpers).realness
    assert realness(IMAGES / 255).mean() > realness(drawn).mean() + 0.5
    judge = learner_of("margin", 60).fit(KEY, POOL, {}).model
    assert np.mean(judge(np.asarray(drawn)).logits.argmax(-1) == LABELS) > 0.8


@pytest.mark.slow
def test_bgadls_generator_moves_towards_what_its_discriminator_takes_for_real():
    backbone, objective = learner_of("bgadl", 1).trainer.backbone, bgadl.JointTraining()
    batch = Batch(IMAGES[:16], np.eye(3)[LABELS[:16]], jax.random.split(KEY, 16), 0.0, ())

    @jax.jit
    @functools.partial(jax.vmap, axis_name=sharding.AXIS, axis_size=1)
    def gain_in_realness():
        net = Net(backbone, backbone.init(KEY, batch.images), KEY)
        gan = bgadl.VaeGan(**objective.init_helpers(KEY, net, batch.images))
        layers = gan.discriminator["params"]
        last = {"Dense_0": jax.tree.map(lambda x: -x, layers["Dense_0"])}
        contrary = gan._replace(discriminator={"params": layers | last})

        def realness(gan):
            codes = jax.random.normal(KEY, (16, bgadl.LATENT))
            return gan.realness(gan.generate(codes, batch.targets, IMAGES.shape[1:])).mean()

        def loss(gan):
            return objective(net, gan._asdict(), batch)[0]

        # The generator's other losses are the same under both discriminators, and cancel.
        wanted, one, other = (
            ravel_pytree(jax.grad(f)(x).generator)[0]
            for f, x in ((realness, gan), (loss, gan), (loss, contrary))
        )
        return (other - one) @ wanted / (wanted @ wanted)

    assert gain_in_realness() > 0.3


@pytest.mark.slow
def test_bgadl_trains_on_each_queried_images_reconstruction_under_its_label():
    fit, query = bgadl_cycle(150)
    pool = POOL.reveal(query.indices, LABELS[query.indices])
    plain = Examples(PoolViews(KEY, Augmenter(), IMAGES, pool.labeled), pool.labels, 0, IMAGES)
    examples, _ = learner_of("bgadl", 150).examples(KEY, plain, query.state)
    assert examples.labels.tolist() == [*pool.labels, *LABELS[query.indices]]
    made = bgadl.reconstruct(fit.helpers, views_of(IMAGES), LABELS, 3)[query.indices]
    np.testing.assert_array_equal(examples.views.images, np.vstack([IMAGES[pool.labeled], made]))


@pytest.mark.slow
def test_bgadls_generator_goes_on_from_the_last_cycle():
    fit, query = bgadl_cycle(150)
    pool = POOL.reveal(query.indices, LABELS[query.indices])
    later = learner_of("bgadl", 1).fit(KEY, pool, query.state)
    before, after = (ravel_pytree(x.helpers)[0] for x in (fit, later))
    assert 0 < np.abs(after - before).max() < 0.002


@pytest.mark.parametrize("length", [{}, {"train.steps": 0, "train.epochs": 80}])
@pytest.mark.slow
def test_bgadls_reconstructions_come_on_top_of_the_real_images_steps(length):
    _, query = bgadl_cycle(150)
    pool, learner = (
        POOL.reveal(query.indices, LABELS[query.indices]),
        learner_of("bgadl", 180, length),
    )
    plain = Examples(PoolViews(KEY, Augmenter(), IMAGES, pool.labeled), pool.labels, 0, IMAGES)
    examples, _ = learner.examples(KEY, plain, query.state)
    assert learner.trainer.num_steps(len(examples)) * examples.stretch == pytest.approx(
        180 * 42 / 36
    )


@pytest.mark.parametrize("layer", lada.LAYERS)
@pytest.mark.slow
def test_ladas_policy_raises_the_entropy_of_the_mix(layer):
    method = method_of("lada", 60)
    scene = scene_of(method.learner.fit(KEY, POOL, {}))
    # Neighbours are of different classes. Repeated, they make a long enough training.
    look, pairs = lada.LookAhead(scene.model.backbone, layer), np.resize(np.arange(70), (640, 2))

    def judged(steps):
        longer = scene._replace(train=dataclasses.replace(scene.train, steps=steps))
        return look.score(KEY, look.train(KEY, longer, pairs), scene, pairs)

    (before, a_before), (after, a_after) = judged(1), judged(2000)
    assert after.mean() > before.mean() + 0.005
    assert a_after.mean() > a_before.mean() + 0.05


@pytest.mark.parametrize("a", [0.2, 0.5, 1.0])
def test_ladas_mixing_weights_follow_the_beta_distribution(a):
    draws = lada.symmetric_beta(KEY, np.float32(a), 20_000)
    assert stats.kstest(draws, stats.beta(a, a).cdf).statistic < 0.03


def test_lada_queries_pairs_and_then_trains_on_their_mixes():
    method = method_of("lada", 20)
    _, query = method.cycle(POOL, 7)
    assert query.state["pairs"].ravel().tolist() == query.indices[:6].tolist()
    pool = POOL.reveal(query.indices, LABELS[query.indices])
    plain = Examples(PoolViews(KEY, Augmenter(), IMAGES, pool.labeled), pool.labels, 0, IMAGES)
    examples, _ = method.learner.examples(KEY, plain, query.state)
    requests, weights = next(examples.stream(KEY, (2000, 16, 1), True))
    mixed = (np.minimum(*weights) < 1).reshape(-1, 2).any(1)
    seen = pool.labeled[requests.rows].reshape(-1, 2)[mixed]
    assert set(map(tuple, seen)) == set(map(tuple, query.state["pairs"]))
    assert mixed.mean() == pytest.approx(3 / 40, abs=0.01)
    assert examples.stretch == 40 / 37


@pytest.mark.parametrize("layer", lada.LAYERS)
@pytest.mark.slow
def test_a_model_trained_on_manifold_mixup_predicts_the_shares_of_a_mix(layer):
    method = method_of("lada", 150, {"train.label_smoothing": 0})
    pairs = np.arange(30).reshape(15, 2).repeat(4, 0)
    state = {"pairs": pairs, "layers": np.full(60, layer), "a": np.ones(60)}

    def error_on_mixes(state):
        model = method.learner.fit(KEY, POOL, state).model
        net = model.backbone.bind(model.variables)
        maps = net.maps(IMAGES[:30], False)[layer]
        # Off centre, since halfway any net that is symmetric in its classes is unsure.
        x = 0.7 * maps[::2] + 0.3 * maps[1::2]
        p = jax.nn.softmax(net.logits(net.features(x, False, layer + 1)))
        return np.abs(p - [0.7, 0.3] @ np.eye(3)[LABELS[:30]].reshape(15, 2, 3)).sum(1).mean()

    assert error_on_mixes(state) < 0.7 * error_on_mixes({})


def test_the_ranker_orders_losses():
    # The dark images have random labels, and so the large losses.
    dark = np.arange(101) % 2 == 0
    images = np.where(dark[:, None, None, None], IMAGES[0] // 4, IMAGES)
    pool = Pool(images).reveal(np.arange(60), LABELS[:60])
    method = method_of("ta_vaal", 150)
    fit = method.learner.fit(KEY, pool, {})
    scene = scene_of(fit, pool)
    losses = -special.log_softmax(fit.model(images).logits, -1)[np.arange(101), LABELS][60:]
    assert stats.spearmanr(ta_vaal.ranks(scene, scene.candidates), losses).statistic > 0.7


@pytest.mark.parametrize("name", ["ta_vaal", "sraal"])
@pytest.mark.slow
def test_images_unlike_all_labeled_ones_are_asked_for(name):
    images, strange = IMAGES.copy(), np.arange(81, 101)
    images[strange] = 255 - RNG(0).integers(0, 90, images[strange].shape)
    pool = dataclasses.replace(POOL, images=images)
    _, query = method_of(name, 160, {"strategy.options": SMALL_VAAL}).cycle(pool, 10)
    assert np.isin(query.indices, strange).sum() >= 8


@pytest.mark.slow
def test_the_discriminator_separates_the_pools_unless_the_encoder_fights_it():
    def side(images, state):
        ones = np.ones((len(images), 1))
        return AnnotatedPool(
            views_of(images), Annotations(state * ones[:, 0], ones / 2, ones[:, :0])
        )

    labeled, unlabeled = side(IMAGES[LABELS == 0], 0), side(IMAGES[LABELS == 1], 1)

    def logits(adversary_weight):
        vaal = dataclasses.replace(ta_vaal.VAAL, width=16, adversary_weight=adversary_weight)
        weights = vaal.train(KEY, labeled, unlabeled, 30)
        return (vaal.unlabeled_logits(weights, pool) for pool in (labeled, unlabeled))

    low, high = logits(0)
    assert low.max() < 0 < high.min()
    fought_low, fought_high = logits(ta_vaal.VAAL.adversary_weight)
    assert fought_high.mean() - fought_low.mean() < (high.mean() - low.mean()) / 4


@pytest.mark.slow
def test_the_encoder_learns_to_make_both_pools_look_labeled():
    vaal, ones = ta_vaal.VAAL, np.ones((16, 1), np.float32)
    rows = IMAGES[:16], Annotations(ones[:, 0], ones / 2, ones[:, :0])
    weights = vaal.init(KEY, *rows)

    @jax.jit
    def gradients(judge):
        def loss(encoder):
            own = weights | {"encoder": encoder, "discriminator": judge}
            return vaal(own, None, jax.random.split(KEY, 16), [rows])

        return ravel_pytree(jax.grad(loss)(weights["encoder"]))[0]

    blind = jax.tree.map(np.zeros_like, weights["discriminator"])
    step = gradients(blind) - gradients(weights["discriminator"])
    flat, unravel = ravel_pytree(weights["encoder"])
    moved = weights | {"encoder": unravel(flat + 0.1 * step / (np.linalg.norm(step) + 1e-9))}
    pool = AnnotatedPool(views_of(rows[0]), rows[1])
    before, after = (vaal.unlabeled_logits(x, pool).mean() for x in (weights, moved))
    assert after < before - 1e-3


@pytest.mark.slow
def test_ta_vaal_asks_for_what_the_ranker_finds_hard(monkeypatch):
    # Both pools have the same kinds of image, so only the ranks tell any apart.
    monkeypatch.setattr(ta_vaal, "ranks", lambda _, x: np.where(x.views.members > 90, 5.0, -5.0))
    _, query = method_of("ta_vaal", 320, {"strategy.options": SMALL_VAAL}).cycle(POOL, 10)
    assert np.sum(query.indices > 90) >= 9


@pytest.mark.slow
@pytest.mark.parametrize("doubted", [0, 2])
def test_sraal_asks_for_the_kind_of_image_that_the_model_doubts(doubted):
    means = np.stack([IMAGES[n == LABELS].mean(0) for n in range(3)])

    def model(images):
        found = np.square(np.asarray(images)[:, None] - means).sum((2, 3, 4)).argmin(1)
        return 20 * np.eye(3, dtype=np.float32)[found] * (found != doubted)[:, None]

    given = {"labeled": IMAGES[:30], "labels": LABELS[:30], "strategy": "sraal", "steps": 80}
    given |= {"options": SMALL_VAAL}
    assert set(LABELS[30:][campal_jax.select(KEY, model, IMAGES[30:], 10, **given)]) == {doubted}


def test_sraals_state_follows_its_formula():
    p = np.array([[0.5, 0.4, 0.1], [0.5, 0.25, 0.25], [1 / 3] * 3, [1, 1e-30, 1e-30]])
    expected = [1 - 0.5 * p[1].var() / p[0].var(), 0.5, 1, 0]
    np.testing.assert_allclose(sraal.soft_state(np.log(p)), expected, atol=1e-5)


@pytest.mark.slow
def test_sraals_class_head_learns_and_its_discriminator_follows_the_soft_state():
    none, classes = np.empty((101, 0)), np.eye(3)[LABELS]
    labeled = AnnotatedPool(views_of(IMAGES), Annotations(np.zeros(101), none, classes))
    state = np.where(LABELS == 2, 0.9, 0.1)
    unlabeled = AnnotatedPool(views_of(IMAGES), Annotations(state, none, 0 * classes))
    vaal = dataclasses.replace(sraal.VAAL, width=16)
    weights = vaal.train(KEY, labeled, unlabeled, 40)
    doubts = vaal.unlabeled_logits(weights, unlabeled)
    assert doubts[LABELS == 2].min() > doubts[LABELS != 2].max()
    codes = vaal._encoder.apply(weights["encoder"], IMAGES / 255).mean
    assert np.mean((codes[:, 100:] @ weights["classes"]).argmax(-1) == LABELS) > 0.9


def test_sraal_asks_a_user_for_the_labels():
    with pytest.raises(UserError, match="labels too"):
        campal_jax.select(KEY, lambda x: x[:, 0, 0], IMAGES, 3, labeled=IMAGES, strategy="sraal")


def test_the_factored_graph_equals_the_dense_one():
    nodes, x = unit_norm(RNG(0).random((9, 4))), RNG(1).normal(size=(12, 2))
    cosines = nodes @ nodes.T - np.eye(9)
    padded = core_gcn.Graph(np.pad(nodes, ((0, 3), (0, 0))))
    dense = cosines / cosines.sum(0) + np.eye(9)
    np.testing.assert_allclose(padded.spread(x)[:9], dense @ x[:9], atol=1e-5)


def test_the_graph_net_tells_labeled_from_unlabeled():
    features = unit_norm(RNG(0).random((100, 8)) + 2 * np.eye(8)[(np.arange(100) < 20) * 1])
    logits, _ = core_gcn.embed(KEY, np.float32(features), 20, 200)
    assert logits[:20].min() > 0 > logits[20:].max()


def test_core_gcn_learns_which_differences_matter():
    def found(seed):
        # Both pools vary widely in eight features. 60 of 200 candidates differ in a ninth.
        points = unit_norm(np.float32(np.pad(RNG(seed).random((300, 8)) ** 3, ((0, 0), (0, 1)))))
        points[-60:, 8] = 0.2
        given = {"labeled": points[:100], "strategy": "core_gcn"}
        picks = campal_jax.select(jax.random.key(seed), lambda x: (x, x), points[100:], 10, **given)
        return np.sum(picks >= 140)

    # Random picks would find 15, and an untrained net finds 23.
    assert sum(map(found, range(5))) >= 30


def test_typiclust_takes_the_dense_heart_of_each_uncovered_cluster():
    groups = np.repeat([0, 0, 1, 2, 3], [1, 39, 20, 50, 30])
    spread = np.where(np.arange(140) % 3, 0.04, 0.004)
    points = unit_norm(np.eye(8)[groups] + spread[:, None] * RNG(0).normal(size=(140, 8)))
    picks = 1 + typiclust(KEY, np.float32(points), 1, 3)
    assert groups[picks].tolist() == [2, 3, 1]
    assert (spread[picks] == 0.004).all()


@pytest.mark.slow
def test_simclr_learns_to_ignore_what_its_views_change():
    # Each image is a pattern of its own, which a change of brightness hides from a new net.
    images = np.uint8(RNG(0).integers(0, 16, (64, 2, 2, 3)).repeat(4, 1).repeat(5, 2) + 140)
    augment = tiny_settings({"augment.operators": "brightness", "augment.ranges": "wide"}).augment

    def share_recognised(steps):
        trainer = learner_of("typiclust", steps).trainer
        model = self_supervised(KEY, trainer.backbone, Pool(images), augment, trainer.config)
        plain, dark = (unit_norm(model(x).features) for x in (images, np.uint8(0.6 * images)))
        return np.mean((dark @ plain.T).argmax(1) == np.arange(64))

    assert share_recognised(150) > 0.8 > 0.3 > share_recognised(1)


@pytest.mark.slow
def test_typiclusts_features_owe_nothing_to_the_labels():
    shuffled = Pool(IMAGES).reveal(np.arange(30), RNG(0).permutation(LABELS[:30]))
    first, second = (method_of("typiclust", 20).cycle(x, 10)[1].indices for x in (POOL, shuffled))
    assert first.tolist() == second.tolist()


@pytest.mark.parametrize("name", ["typiclust", "sraal", "ta_vaal"])
@pytest.mark.parametrize("effort", [0, "much"])
def test_an_effort_must_be_positive(name, effort):
    with pytest.raises(UserError, match="effort must be a number above 0"):
        method_of(name, 1, {"strategy.options": {"effort": effort}})


def test_randaugment_gives_both_pools_the_policy_that_validates_best():
    searched = {"augment.labeled_strengths": "1,2", "augment.unlabeled_strengths": "1,2"}
    method = method_of("entropy", 100, searched | {"augment.search": "randaugment"})
    fit, query = method.cycle(POOL, 4)
    losses = fit.search.objectives
    assert len(set(losses.values())) == len(losses) == 3
    assert fit.search.strength == query.search.strength == min(losses, key=losses.get)
    assert (fit.augment.ranges[:11], fit.augment.mixed_views) == ("randaugment", 0)
    assert (len(fit.augment.operators), query.views.augmenter.total) == (14, 4)


def test_randaugment_takes_the_mildest_policy_where_every_change_misleads():
    # The class is the shade of grey.
    shades = 100 + 20 * LABELS[:, None, None, None] + RNG(0).integers(0, 5, IMAGES.shape)
    pool = Pool(np.uint8(shades)).reveal(np.arange(90), LABELS[:90])
    changes = {"augment.labeled_strengths": "1,2", "augment.search": "randaugment"}
    augment, search = learner_of("entropy", 200, changes).choose_strength(KEY, pool)
    assert (search.strength, augment.ranges) == (1, "randaugment_5")


def test_randaugments_magnitude_is_linear():
    image, negative, positive = IMAGES[0], np.array([0.3, 0.1, 0]), np.array([0.8, 0.9, 0])
    ops, half = campal_jax.operators, randaugment(15)
    for found, expected in [
        (half["rotate"](image, negative), ops.rotate(image, -15.0)),
        (half["brightness"](image, positive), ops.brightness(image, 1.45)),
        (half["translate_x"](image, positive), ops.translate_x(image, 0.225)),
        (half["posterize"](image, positive), ops.posterize(image, 6)),
        (half["solarize"](image, positive), ops.solarize(image, 128)),
    ]:
        np.testing.assert_array_equal(found, expected)


def test_under_another_selector_ladas_learner_mixes_the_picks_in_their_order():
    def examples(pool, state):
        plain = Examples(PoolViews(KEY, Augmenter(), IMAGES, pool.labeled), pool.labels, 0, IMAGES)
        return learner_of("lada", 1).examples(KEY, plain, state)

    first, state = examples(POOL, {})
    later, _ = examples(POOL.reveal(np.arange(50, 55), LABELS[50:55]), state)
    assert (first.pairs.tolist(), later.pairs.tolist()) == ([], [[30, 31], [32, 33]])
