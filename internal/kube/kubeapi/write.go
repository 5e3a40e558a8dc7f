package kubeapi

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/duckwatch/duckwatch/internal/kube/writes"
)

// A Change is a deletion if Delete is set, and otherwise a patch. An apply is always forced.
type Change struct {
	Delete       *metav1.DeleteOptions
	PatchType    types.PatchType
	Patch        []byte
	FieldManager string
}

// Write makes a change to the object that the target names, tells the sink of it, and returns
// the answer in JSON.
func (c *Client) Write(ctx context.Context, t Target, change Change, sink writes.Sink) ([]byte, error) {
	r := request{path: append(t.path(), t.Scope.Name), header: accept(runtime.ContentTypeJSON), patience: slowFactor * c.stall}
	if change.Delete != nil {
		r.method = http.MethodDelete
		r.body, _ = json.Marshal(change.Delete) // it holds only strings and numbers
		r.header.Set("Content-Type", runtime.ContentTypeJSON)
	} else {
		r.method, r.body, r.query = http.MethodPatch, change.Patch, url.Values{"fieldManager": {change.FieldManager}}
		r.header.Set("Content-Type", string(change.PatchType))
		if change.PatchType == types.ApplyYAMLPatchType {
			r.query.Set("force", "true")
			// An apply refuses unknown fields anyway. This spares the server a second parse, which looks for keys that come twice.
			r.query.Set("fieldValidation", metav1.FieldValidationIgnore)
		}
	}
	observed := c.Over(&http.Client{Transport: writes.Observe(c, func(context.Context) writes.Sink { return sink })})
	observed.user = c.user
	resp, err := observed.do(ctx, r)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(resp.Body)
}
