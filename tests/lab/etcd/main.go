// The etcd server that lab hosts run. Each *.mod file beside this one pins a version, with its etcdctl and etcdutl.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() {
	etcdmain.Main(os.Args)
}
