"""RBA (Zhao et al. 2017): the best-scoring predictions whose ratios of groups stay near the training data's."""
