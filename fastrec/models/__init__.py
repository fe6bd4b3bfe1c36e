"""The models. Importing this registers the built-in ones; a new one gets a line here."""

from fastrec.models.autoencoder.autorec import IAutoRec, UAutoRec
from fastrec.models.autoencoder.semi_ae import SemiAE
from fastrec.models.baseline import Baseline
from fastrec.models.bayesian.bayes_mf import BayesMF
from fastrec.models.ensemble.auto import Auto
from fastrec.models.ensemble.blend import Blend
from fastrec.models.ensemble.reranker import Reranker
from fastrec.models.factorisation.biased_svd import BiasedSVD
from fastrec.models.factorisation.dcf import DCF
from fastrec.models.factorisation.mf import MF
from fastrec.models.factorisation.pmf import PMF
from fastrec.models.factorisation.semi_ae_mf import SemiAEMF
from fastrec.models.factorisation.svdpp import SVDPlusPlus
from fastrec.models.item_item.ease import EASE
from fastrec.models.item_item.graph_filter import GraphFilter
from fastrec.models.item_item.item_knn import ItemKNN
from fastrec.models.item_item.next_item import NextItem
from fastrec.models.popular import Popular
from fastrec.models.registry import register

for _model in (
    *(IAutoRec, UAutoRec, Baseline, MF, BiasedSVD, PMF, SVDPlusPlus, SemiAE, SemiAEMF, DCF),
    *(EASE, ItemKNN, GraphFilter, NextItem, Popular, BayesMF, Blend, Reranker, Auto),
):
    register(_model)
