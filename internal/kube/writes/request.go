package writes

import (
	"io"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/transport"

	"github.com/duckwatch/duckwatch/internal/kube/apipath"
)

// A request is an HTTP request that may change an object.
type request struct {
	*http.Request
	apipath.Path
	peer Peer
}

// mayWrite reports whether h is one, for all that its method and its query say.
func mayWrite(h *http.Request) bool {
	switch h.Method {
	case http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete:
		return h.URL.Query().Get("dryRun") == ""
	}
	return false
}

// parse reports whether h writes to a resource that the sink follows.
func parse(h *http.Request, sink Sink) (r request, followed bool) {
	for path := range apipath.Readings(h.URL.Path) {
		r = request{h, path, Peer{Address: address(h.URL.Host, path.Prefix)}}
		if r.stores() && sink.Follows(path.Resource.GroupResource()) {
			return r, true
		}
	}
	return r, false
}

func (r request) stores() bool {
	switch r.Subresource {
	case "proxy":
		return false
	case "", "eviction", "binding":
		return true
	}
	// A POST to any other subresource, such as token or exec, stores nothing.
	return r.Method != http.MethodPost
}

// answersWithObject reports whether the answer is the object and not, say, its Scale.
func (r request) answersWithObject() bool {
	return slices.Contains([]string{"", "status", "finalize", "approval", "resize", "ephemeralcontainers"}, r.Subresource)
}

// body returns a copy of what was sent, and whether there is one to be had.
func (r request) body() ([]byte, bool) {
	if r.GetBody == nil {
		return nil, r.Body == nil
	}
	body, err := r.GetBody()
	if err != nil {
		return nil, false
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	return data, err == nil
}

// deleteOptions returns those in the body of a DELETE, and whether they can be read.
func (r request) deleteOptions() (options metav1.DeleteOptions, known bool) {
	data, known := r.body()
	if len(data) > 0 {
		known = open(data).decode(&options) == nil
	}
	return options, known
}

func (r request) deletesCollection() bool { return r.Method == http.MethodDelete && r.Name == "" }

// unknown returns the write of a request whose answer says nothing.
func (r request) unknown() Write {
	w := Write{
		Peer: r.peer, User: r.Header.Get(transport.ImpersonateUserHeader), Resource: r.Resource,
		KeepsLabels: r.Method == http.MethodDelete || r.Subresource == "scale" || r.Subresource == "eviction",
	}
	w.Object.Namespace, w.Object.Name = r.Namespace, r.Name
	return w
}

// lost is unknown, with the name that a create has only in its body.
func (r request) lost() []Write {
	w := r.unknown()
	if r.Name == "" && r.Method == http.MethodPost {
		var sent metav1.PartialObjectMetadata
		if data, _ := r.body(); open(data).decode(&sent) == nil {
			w.Object.Name = sent.Name
		}
	}
	return []Write{w}
}
