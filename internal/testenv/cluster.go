package testenv

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/duckwatch/duckwatch/internal/testenv/proxy"
)

// Name returns prefix with a suffix that no other call returns.
func (e *Env) Name(prefix string) string {
	return fmt.Sprintf("%s-%d", prefix, e.serial.Add(1))
}

// Group returns an API group that no other call returns.
func (e *Env) Group() string { return e.Name("group") + ".example.com" }

// Namespace creates a namespace with a name of its own.
func (e *Env) Namespace(t TB) string {
	t.Helper()
	return e.CreateNamespace(t, e.Name("ns"))
}

// CreateNamespace creates the named namespace, and returns the name.
func (e *Env) CreateNamespace(t TB, name string) string {
	t.Helper()
	ctx, cancel := requestContext()
	defer cancel()
	_, err := e.Kube.CoreV1().Namespaces().Create(ctx,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	must(t, "creating a namespace", err)
	return name
}

// Kubeconfig writes config, which came from this package, to a file that lasts
// as long as the Env, and returns its path.
func (e *Env) Kubeconfig(t TB, config *rest.Config) string {
	t.Helper()
	const name = "duckwatch"
	path := e.sandbox.path(e.Name("kubeconfig"))
	must(t, "writing a kubeconfig", clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path))
	return path
}

// Proxy starts a fault-injecting proxy to the API server, until t ends.
func (e *Env) Proxy(t TB) *proxy.Proxy {
	t.Helper()
	return e.Gateway(t, usualGateway())
}

// usualGateway is zero, unless the environment asks for the tests to go through a gateway.
func usualGateway() proxy.Gateway {
	if os.Getenv("DUCKWATCH_TEST_GATEWAY") == "" {
		return proxy.Gateway{}
	}
	return proxy.Gateway{Prefix: proxy.FleetPrefix, HoldsHeaders: true, HTTP1: true}
}

// Gateway is Proxy, with the behaviour of a gateway.
func (e *Env) Gateway(t TB, gateway proxy.Gateway) *proxy.Proxy {
	t.Helper()
	p, err := proxy.New(e.config, gateway)
	must(t, "starting a proxy", err)
	t.Cleanup(p.Close)
	return p
}

// OpenWatches returns how many watches of a resource the API server is serving,
// or of a whole group if the resource's name is empty. The server holds some of
// its own on built-in kinds, and none on custom ones.
func (e *Env) OpenWatches(t TB, resource schema.GroupResource) int {
	t.Helper()
	labels := map[string]string{"verb": "WATCH", "group": resource.Group}
	if resource.Resource != "" {
		labels["resource"] = resource.Resource
	}
	return int(e.Metric(t, "apiserver_longrunning_requests", labels))
}

// Metric returns the sum of the API server's samples that have the name and
// the labels.
func (e *Env) Metric(t TB, name string, labels map[string]string) float64 {
	t.Helper()
	ctx, cancel := requestContext()
	defer cancel()
	page, err := e.Kube.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	must(t, "reading the API server's metrics", err)

	var sum float64
	for line := range strings.Lines(string(page)) {
		if !strings.HasPrefix(line, name+"{") && !strings.HasPrefix(line, name+" ") {
			continue
		}
		split := strings.LastIndexByte(line, ' ')
		pairs := strings.Split(strings.Trim(line[len(name):split], "{}"), ",")
		matches := true
		for key, value := range labels {
			matches = matches && slices.Contains(pairs, key+"="+strconv.Quote(value))
		}
		if matches {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[split:]), 64)
			must(t, "parsing the API server's metrics", err)
			sum += value
		}
	}
	return sum
}

// Streaming returns a control plane whose server streams a watch's initial state: this one, or
// else a new one with that feature switched on.
func (e *Env) Streaming(t TB) *Env {
	t.Helper()
	stream, err := e.Kube.CoreV1().Namespaces().Watch(t.Context(), metav1.ListOptions{
		SendInitialEvents: new(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
	})
	if apierrors.IsInvalid(err) {
		// Without the second, 1.30 does not bring its cache up to the version that a stream waits for.
		return New(t, WithAPIServerFlag("feature-gates", "WatchList=true,ConsistentListFromCache=true"))
	}
	must(t, "asking for a streamed initial state", err)
	stream.Stop()
	return e
}
