"""The three answers for a model on a data set: is it biased, what helps, and what does that cost?"""
