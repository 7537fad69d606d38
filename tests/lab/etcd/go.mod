// This only marks the root of the module. Build with -modfile=3.6.mod, or that of another series.
module scaleup-lab/etcd

go 1.26.0
