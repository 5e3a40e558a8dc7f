package fake

import (
	"k8s.io/apimachinery/pkg/runtime"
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

// EnforceFinalizers makes a deleted object stay, terminating, until its last finalizer is
// removed, as on a server. Without it, client-go's fakes delete at once.
func (c *Cluster) EnforceFinalizers() { c.source.EnforceFinalizers() }
