package fake

import dynamicfake "k8s.io/client-go/dynamic/fake"

// As returns the cluster with Revoke and Grant applying to the calls that are made with
// duck.WithImpersonation of a user name. Until then that user may do everything, whatever
// the factory's own identity may.
func (c *Cluster) As(user string) *Cluster { return &Cluster{source: c.source, user: user} }

// RevokeImpersonation makes every read as a user fail with duck.ErrCannotImpersonate, and
// forbids every write.
func (c *Cluster) RevokeImpersonation(user string) { c.source.SetImpersonable(user, user == "") }

// GrantImpersonation undoes RevokeImpersonation.
func (c *Cluster) GrantImpersonation(user string) { c.source.SetImpersonable(user, true) }

// Connect gives the objects of a client to the calls that are made with duck.WithCluster of
// a name, whatever their configuration is, and returns that cluster. Reads of a cluster that
// is not connected fail with duck.ErrUnavailable.
func (c *Cluster) Connect(name string, client *dynamicfake.FakeDynamicClient) *Cluster {
	other := c.source.Cluster(name)
	other.Follow(client)
	other.SetReachable(true)
	return &Cluster{source: other}
}

// Disconnect makes the cluster of a name unreachable, until it is connected again.
func (c *Cluster) Disconnect(name string) { c.source.Cluster(name).SetReachable(false) }
