// Command cluster runs a control plane on loopback until it is interrupted.
package main

import (
	"fmt"
	"os"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

const banner = `A Kubernetes API server is running at %s, with RBAC on.
It has no nodes and no controller manager. In another terminal:

    export KUBECONFIG=%s

Ctrl-C stops it and deletes its data.
`

func main() {
	os.Exit(testenv.Run(func(t testenv.TB) {
		env := testenv.New(t)
		config := env.Config()
		fmt.Printf(banner, config.Host, env.Kubeconfig(t, config))
		<-t.Context().Done()
	}))
}
