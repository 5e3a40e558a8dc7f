package writes

import (
	"io"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/transport"
)

// A request is an HTTP request that may change an object.
type request struct {
	*http.Request
	peer                         Peer
	resource                     schema.GroupVersionResource
	namespace, name, subresource string
}

// parse reports whether h is one.
func parse(h *http.Request) (r request, isWrite bool) {
	switch h.Method {
	case http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete:
	default:
		return r, false
	}
	// A gateway to several clusters puts segments of its own before the API's.
	path := strings.Split(strings.TrimSuffix(h.URL.Path, "/"), "/")
	start := slices.IndexFunc(path, func(segment string) bool { return segment == "api" || segment == "apis" })
	if start < 0 || h.URL.Query().Get("dryRun") != "" {
		return r, false
	}
	r.Request, r.peer.Address = h, h.URL.Host+strings.Join(path[:start], "/")
	grouped := path[start] == "apis"
	path = path[start+1:]
	next := func() (segment string) {
		if len(path) > 0 {
			segment, path = path[0], path[1:]
		}
		return segment
	}
	if grouped {
		r.resource.Group = next()
	}
	r.resource.Version = next()
	// A Namespace's own subresources stand where the resources in it do.
	if len(path) > 2 && path[0] == "namespaces" && (grouped || path[2] != "status" && path[2] != "finalize") {
		r.namespace, path = path[1], path[2:]
	}
	r.resource.Resource, r.name, r.subresource = next(), next(), next()

	switch r.subresource {
	case "proxy":
		return r, false
	case "", "eviction", "binding":
		return r, r.resource.Resource != ""
	}
	// A POST to any other subresource, such as token or exec, stores nothing.
	return r, h.Method != http.MethodPost
}

// answersWithObject reports whether the answer is the object and not, say, its Scale.
func (r request) answersWithObject() bool {
	return slices.Contains([]string{"", "status", "finalize", "approval", "resize", "ephemeralcontainers"}, r.subresource)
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

func (r request) deletesCollection() bool { return r.Method == http.MethodDelete && r.name == "" }

// unknown returns the write of a request whose answer says nothing.
func (r request) unknown() Write {
	w := Write{
		Peer: r.peer, User: r.Header.Get(transport.ImpersonateUserHeader), Resource: r.resource,
		KeepsLabels: r.Method == http.MethodDelete || r.subresource == "scale" || r.subresource == "eviction",
	}
	w.Object.Namespace, w.Object.Name = r.namespace, r.name
	return w
}

// lost is unknown, with the name that a create has only in its body.
func (r request) lost() []Write {
	w := r.unknown()
	if r.name == "" && r.Method == http.MethodPost {
		var sent metav1.PartialObjectMetadata
		if data, _ := r.body(); open(data).decode(&sent) == nil {
			w.Object.Name = sent.Name
		}
	}
	return []Write{w}
}
