package fake

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	clienttesting "k8s.io/client-go/testing"
)

// Share makes a typed fake clientset read and write the objects of the fake dynamic client. What
// a reconciler creates with it is then seen by tracked reads and by a child controller, and
// wakes observers. Pass the clientset's Fake field and the scheme of its types.
//
// The objects that the clientset was made with are no longer seen, and its watches stay silent.
// It still records actions, and a reactor that is prepended later still comes first.
func (c *Cluster) Share(clientset *clienttesting.Fake, scheme *runtime.Scheme) {
	c.source.Share(clientset, scheme)
}

// Client returns a client of this cluster, as the user that was given to [Cluster.As], if any.
// A call whose context is from duck.WithCluster or duck.WithImpersonation goes to that cluster, or
// is made as that user, just as a tracked read is. Revoke applies to all of its calls.
//
// It records no actions, and skips the reactors that were prepended to a cluster's fake dynamic
// client after the factory was made.
func (c *Cluster) Client() dynamic.Interface { return c.source.Client(c.user) }

// EnforceFinalizers makes a deleted object stay, terminating, until its last finalizer is
// removed, as on a server. Without it, client-go's fakes delete at once.
func (c *Cluster) EnforceFinalizers() { c.source.EnforceFinalizers() }
