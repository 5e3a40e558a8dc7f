package fake

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/duckwatch/duckwatch/internal/engine/memory"
	"github.com/duckwatch/duckwatch/internal/engine/source"
	"github.com/duckwatch/duckwatch/internal/failure"
	duckfake "github.com/duckwatch/duckwatch/pkg/duck/fake"
	"github.com/duckwatch/duckwatch/pkg/tracker"
)

// A Reconciler runs each Reconcile of another as a pass. Its Cluster says what was
// tracked, and makes reads fail.
type Reconciler struct {
	*duckfake.Cluster
	tracker    *tracker.Tracker
	reconciler reconcile.Reconciler
	client     client.Client
}

// Attach is ctrlruntime.Attach with a client in place of a manager. Tracked and live reads
// get the client's objects, and the errors of its interceptors. For r's own calls to follow
// their context and the Cluster's rights too, c must be a [Client], and r must use it.
//
// A set of package apply keeps its children in the client, whose interceptors see its writes as
// Create, Update and Delete. The client need not be built to return managedFields.
//
// A reference that names a version is taken to be to a kind that is served. One that names
// only a group needs the kind to be in the client's scheme.
func Attach(c client.Client, r reconcile.Reconciler, options ...tracker.Option) *Reconciler {
	var w world
	if routed, ok := c.(*Client); ok {
		w = routed.world
	} else {
		w = newWorld(c)
	}
	return &Reconciler{Cluster: w.cluster, tracker: tracker.New(w.ctx, func(types.NamespacedName) {}, options...), reconciler: r, client: c}
}

// A world is an in-memory informer factory over the objects of a client.
type world struct {
	ctx     context.Context // it holds the factory
	cluster *duckfake.Cluster
	source  *memory.Source
}

func newWorld(objects client.Client) world {
	ctx, cluster := duckfake.With(context.Background())
	handle, _ := source.From(ctx) // it was just put there
	w := world{ctx, cluster, handle.Source().(*memory.Source)}
	w.source.ReadFrom(reader{objects})
	return w
}

// Reconcile runs one pass. As in production, it returns no error for a pass that ends on
// waits and the errors of tracked reads alone.
func (r *Reconciler) Reconcile(ctx context.Context, req reconcile.Request) (result reconcile.Result, err error) {
	r.Sync()
	err = r.tracker.Observe(source.WithScheme(ctx, r.client.Scheme()), req.NamespacedName, func(ctx context.Context) (err error) {
		result, err = r.reconciler.Reconcile(ctx, req)
		return err
	})
	if failure.AllTracked(err) {
		err = nil
	}
	return result, err
}

// Woken returns the objects that would have been enqueued since the last call, because
// something changed that a tracked read of theirs had returned.
func (r *Reconciler) Woken() []types.NamespacedName {
	r.Sync()
	return r.Cluster.Woken()
}
