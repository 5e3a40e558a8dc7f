package proxy

import (
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Gateway says how a Proxy differs from an API server, as the gateways before real ones do.
// The zero value differs in nothing.
type Gateway struct {
	// Prefix comes before the API's own path. The log leaves it out.
	Prefix string
	// HoldsHeaders sends no header until a response has a body, or has ended.
	HoldsHeaders bool
	// HTTP1 speaks only HTTP/1.1, and closes each socket as soon as it is idle.
	HTTP1 bool
	// Unlogged keeps no log of requests, which would count in a test that measures the heap.
	Unlogged bool
}

// FleetPrefix is that of a cluster which another cluster's API leads to.
const FleetPrefix = "/apis/fleet.example.com/v1/clusters/one/proxy"

// A headerHolder ignores flushes until there is a body.
type headerHolder struct {
	http.ResponseWriter
	hasBody bool
}

func (h *headerHolder) Write(p []byte) (int, error) {
	h.hasBody = h.hasBody || len(p) > 0
	return h.ResponseWriter.Write(p)
}

func (h *headerHolder) FlushError() error {
	if !h.hasBody {
		return nil
	}
	return http.NewResponseController(h.ResponseWriter).Flush()
}

// Page answers with a page of HTML, as a gateway does.
func Page(code int) Fault {
	return body(code, "text/html", "<html><h1>"+http.StatusText(code)+"</h1></html>")
}

func body(code int, contentType, text string) Fault {
	return Respond(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(code)
		_, _ = fmt.Fprint(w, text) // the caller may have left
	})
}

// GatewayErrors returns, by their descriptions, answers that a gateway makes itself. One says that
// it has no cluster of the given name.
func GatewayErrors(cluster string) map[string]Fault {
	noCluster := apierrors.NewNotFound(schema.GroupResource{Group: "fleet.example.com", Resource: "clusters"}, cluster).Status()
	noCluster.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return map[string]Fault{
		"a 404 page":          Page(http.StatusNotFound),
		"a 403 page":          Page(http.StatusForbidden),
		"a 410 page":          Page(http.StatusGone),
		"a 502 page":          Page(http.StatusBadGateway),
		"a plain 404":         body(http.StatusNotFound, "text/plain", "404 page not found"),
		"a 404 in JSON":       body(http.StatusNotFound, "application/json", `{"message":"no route"}`),
		"a Status of nothing": Status(http.StatusNotFound, "no route"),
		"a Status of the cluster": Respond(func(w http.ResponseWriter, _ *http.Request) {
			writeJSON(w, http.StatusNotFound, noCluster)
		}),
	}
}
