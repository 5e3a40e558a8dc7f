package children

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	"github.com/duckwatch/duckwatch/internal/kube/kubeapi"
)

// requestTimeout keeps a server that does not answer from holding a worker and
// a child's lock for ever.
const requestTimeout = time.Minute

var errNotLeader = errors.New("this replica does not lead its parent")

// fetch reads an object's metadata live. It returns nil and no error only when
// the server says that there is no such object.
func (c *core) fetch(ctx context.Context, kind schema.GroupVersionKind, key types.NamespacedName) (metav1.Object, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	objects, err := c.source.Fetch(ctx, source.Query{
		Kind:      kind,
		Shape:     c.shapes.live,
		Namespace: key.Namespace,
		Name:      key.Name,
	})
	if failure.ReasonOf(err) == failure.NotFound {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	object, _ := objects[0].Value.(metav1.Object)
	return object, objects[0].Err
}

func (c *core) fetchChild(ctx context.Context, key types.NamespacedName) (metav1.Object, error) {
	child, err := c.fetch(ctx, c.config.Child, key)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", c.describe(key), err)
	}
	return child, nil
}

// write makes one request about the child, if this replica still leads.
func (c *core) write(ctx context.Context, leader types.NamespacedName, child metav1.Object,
	request func(context.Context, dynamic.ResourceInterface) error,
) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	mapping, err := c.source.RESTMapping(ctx, c.config.Child)
	if err != nil {
		return err
	}
	if !c.parent.IsLeaderFor(leader) {
		return errNotLeader
	}
	err = request(ctx, c.client.Resource(mapping.Resource).Namespace(child.GetNamespace()))
	switch {
	case kubeapi.Absent(err, mapping.Resource.GroupResource(), child.GetName()):
		return ErrGone
	case apierrors.IsNotFound(err):
		// It is quoted and not wrapped, since callers act on absence.
		return failure.New(failure.Unavailable, "the request got a 404 that is not the API server's word about the child: %v", err)
	}
	return err
}

// A metadataPatch is the metadata of a JSON merge patch. The server takes the
// UID and the resourceVersion as preconditions, which is what makes it safe to
// replace the whole list of finalizers.
type metadataPatch struct {
	UID             types.UID          `json:"uid,omitempty"`
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Labels          map[string]string  `json:"labels,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
	Finalizers      *[]string          `json:"finalizers,omitempty"`
}

func (c Config) patchFor(child metav1.Object, e edit) ([]byte, error) {
	p := metadataPatch{UID: child.GetUID(), ResourceVersion: child.GetResourceVersion()}
	if e.label != "" {
		p.Labels = map[string]string{c.Name: e.label}
	}
	if e.hold || e.release {
		finalizers := slices.DeleteFunc(append([]string{}, child.GetFinalizers()...), func(f string) bool { return f == c.Name })
		if e.hold {
			finalizers = append(finalizers, c.Name)
		}
		p.Finalizers = &finalizers
	}
	if e.record != nil {
		text, err := e.record.encode()
		if err != nil {
			return nil, err
		}
		p.Annotations = map[string]*string{c.Name: &text}
	} else if e.dropRecord {
		p.Annotations = map[string]*string{c.Name: nil}
	}
	return json.Marshal(map[string]metadataPatch{"metadata": p})
}

// patch applies the edit and returns the child as it then is.
func (c *core) patch(ctx context.Context, leader types.NamespacedName, child metav1.Object, e edit) (metav1.Object, error) {
	if e == (edit{}) {
		return child, nil
	}
	body, err := c.config.patchFor(child, e)
	if err != nil {
		return nil, err
	}
	var patched metav1.Object
	err = c.write(ctx, leader, child, func(ctx context.Context, client dynamic.ResourceInterface) (err error) {
		patched, err = client.Patch(ctx, child.GetName(), types.MergePatchType, body, metav1.PatchOptions{})
		return err
	})
	return patched, err
}

func (c *core) delete(ctx context.Context, leader types.NamespacedName, child metav1.Object) error {
	return c.write(ctx, leader, child, func(ctx context.Context, client dynamic.ResourceInterface) error {
		return client.Delete(ctx, child.GetName(), metav1.DeleteOptions{
			Preconditions: &metav1.Preconditions{UID: new(child.GetUID()), ResourceVersion: new(child.GetResourceVersion())},
			// A Job would otherwise leave its Pods behind.
			PropagationPolicy: new(metav1.DeletePropagationBackground),
		})
	})
}
