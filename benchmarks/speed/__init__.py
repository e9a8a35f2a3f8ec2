"""Times petac through each interface, beside its peers: python -m benchmarks.speed --help"""
