"""Other libraries' factorisations.

Each takes training triples and prepares them as the library wants. It returns the call to time,
and a function from that call's result to predictions for pairs.
"""

import numpy as np

from bench.data import THREADS


def _from_factors(users, items, test):
    """NaN for an id beyond the factors."""
    seen = (test[0] < len(users)) & (test[1] < len(items))
    products = np.einsum("ij,ij->i", users[test[0] * seen], items[test[1] * seen])
    return np.where(seen, products, np.nan)


def libmf(train, factors, epochs, reg=0.05):
    from libmf import mf

    triples = np.ascontiguousarray(np.column_stack(train), np.float32)
    penalties = {"lambda_p1": 0, "lambda_q1": 0, "lambda_p2": reg, "lambda_q2": reg}

    def fit():
        model = mf.MF(
            k=factors, nr_iters=epochs, nr_threads=THREADS, nr_bins=20, quiet=True, **penalties
        )
        model.fit(triples)
        return model

    def predict(model, test):  # the binding's own `predict` gives wrong values
        scores = _from_factors(model.p_factors(), model.q_factors(), test)
        return np.nan_to_num(scores, nan=train[2].mean())

    return fit, predict


def cornac(train, factors, epochs):
    import cornac

    rows = list(zip(*(column.tolist() for column in train), strict=True))
    data = cornac.data.Dataset.from_uir(rows)

    def fit():
        options = {"learning_rate": 0.01, "lambda_reg": 0.05, "num_threads": THREADS}
        return cornac.models.MF(k=factors, max_iter=epochs, **options).fit(data)

    def predict(model, test):
        users, items = (
            np.array([known.get(each, -1) for each in ids.tolist()])
            for known, ids in ((data.uid_map, test[0]), (data.iid_map, test[1]))
        )
        biases = np.append(model.u_biases, 0)[users] + np.append(model.i_biases, 0)[items]
        products = _from_factors(model.u_factors, model.i_factors, (users, items))
        return model.global_mean + biases + products * ((users >= 0) & (items >= 0))

    return fit, predict


def cmfrec(train, factors, epochs, implicit=False):
    import cmfrec
    import scipy.sparse

    matrix = scipy.sparse.coo_matrix((train[2], train[:2]))

    def fit():
        options = {"lambda_": 15.0, "add_implicit_features": implicit, "nthreads": THREADS}
        return cmfrec.CMF(k=factors, niter=epochs, precompute_for_predictions=False, **options).fit(
            matrix
        )

    def predict(model, test):
        seen = (test[0] < matrix.shape[0]) & (test[1] < matrix.shape[1])
        return np.where(seen, model.predict(test[0] * seen, test[1] * seen), train[2].mean())

    return fit, predict


def surprise(train, factors, epochs, implicit=False):
    import pandas as pd
    import surprise

    frame = pd.DataFrame(dict(enumerate(train)))
    reader = surprise.Reader(rating_scale=(train[2].min(), train[2].max()))
    data = surprise.Dataset.load_from_df(frame, reader).build_full_trainset()

    def fit():
        if implicit:
            return surprise.SVDpp(factors, epochs, random_state=0, cache_ratings=True).fit(data)
        return surprise.SVD(factors, epochs, lr_all=0.01, reg_all=0.05, random_state=0).fit(data)

    def predict(model, test):
        pairs = zip(list(test[0]), list(test[1]), strict=True)
        return np.array([model.predict(user, item).est for user, item in pairs])

    return fit, predict


def myfm(train, factors, epochs):
    """With the implicit terms of both sides, as blocks that many ratings share."""
    import myfm
    import scipy.sparse

    shape = train[0].max() + 2, train[1].max() + 2  # the last row stands for a later id
    touched = scipy.sparse.csr_matrix((np.ones(len(train[2])), train[:2]), shape)
    tables = []
    for matrix in (touched, touched.T.tocsr()):
        shares = scipy.sparse.diags(np.maximum(matrix.getnnz(axis=1), 1) ** -0.5)
        tables.append(scipy.sparse.hstack([scipy.sparse.eye(matrix.shape[0]), shares @ matrix]))

    def blocks(pairs):
        return [
            myfm.RelationBlock(np.minimum(ids, table.shape[0] - 1), table.tocsr())
            for ids, table in zip(pairs, tables, strict=False)
        ]

    def fit():
        return myfm.MyFMRegressor(rank=factors, random_seed=0).fit(
            None,
            train[2],
            X_rel=blocks(train),
            group_shapes=[*shape, *shape[::-1]],
            n_iter=epochs,
            n_kept_samples=epochs - 5,
        )

    return fit, lambda model, test: model.predict(None, blocks(test))
