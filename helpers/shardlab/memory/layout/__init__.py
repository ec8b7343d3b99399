"""Stage 4: which layout? The rules that choose TP, PP, replicas and nodes by what fits."""
