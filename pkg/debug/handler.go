package debug

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"

	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// NewHandler returns a read-only handler for the watches of a factory and the
// observers of its trackers, which are keyed by the name to show for each
// controller. It ignores the path, so it can be mounted anywhere, and takes these
// query parameters:
//
//	format=json              JSON instead of the page
//	q=TEXT                   only the watches, observers, references or children that contain it
//	observer=NAMESPACE/NAME  one observer's references, sets and latest wakes
//	controller=NAME          whose observer it is, when several have one of that name
//	failing=N, watches=N, observers=N, kinds=N, connections=N, tenants=N, references=N, children=N
//	                         where that list starts; each holds at most 100 items
//
// A nil tracker, such as that of a ctrlruntime.Adapter that has not started, is left out.
// ctrlruntime.AddDebugPage shows each controller as it starts.
func NewHandler(factory *duck.InformerFactory, trackers map[string]*tracker.Tracker) http.Handler {
	h := &handler{watches: factory.Watches, connections: factory.Connections, tenants: factory.Tenants, kinds: factory.Kinds, trackers: maps.Clone(trackers)}
	maps.DeleteFunc(h.trackers, func(_ string, t *tracker.Tracker) bool { return t == nil })
	if factory == nil {
		h.watches, h.connections, h.tenants, h.kinds = none, none, none, none
	}
	return h
}

func none[T any]() []T { return nil }

type handler struct {
	connections func() []duck.ConnectionStatus
	tenants     func() []duck.TenantStatus
	kinds       func() []duck.KindStatus
	watches     func() []duck.WatchStatus
	trackers    map[string]*tracker.Tracker
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", securityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "this page is read-only", http.StatusMethodNotAllowed)
		return
	}
	q, err := parseQuery(r.URL.RawQuery)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}

	v := view{Query: q}
	var document any
	status := http.StatusOK
	if q.Observer == "" {
		v.Overview = h.overview(q)
		document = v.Overview
	} else {
		v.Observer = h.explain(q)
		document = v.Observer
		if v.Observer.Error != "" {
			status = http.StatusNotFound
		}
	}

	// A buffer keeps half a page from going out with a 200.
	var body bytes.Buffer
	if q.json {
		header.Set("Content-Type", "application/json")
		encoder := json.NewEncoder(&body)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(document)
	} else {
		header.Set("Content-Type", "text/html; charset=utf-8")
		err = pageTemplate.Execute(&body, v)
	}
	if err != nil {
		http.Error(w, "cannot render the answer: "+err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(status)
	_, _ = body.WriteTo(w) // there is nobody to tell that the client has gone
}
