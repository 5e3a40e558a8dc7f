package duck

import (
	"context"

	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/engine/source"
)

// WithImpersonation returns a context whose requests are made as another user: tracked and
// live reads, and every read and write of a manager from ctrlruntime.NewManager.
//
// The user gets a connection of its own, which starts with the first read and ends when it
// has been idle for the idle grace. Nothing that one identity has read is shown to another.
// The factory's own identity needs the right to impersonate the user, or reads fail with
// [ErrCannotImpersonate]. If the user has no name, they fail with [ErrRefused].
func WithImpersonation(ctx context.Context, user rest.ImpersonationConfig) context.Context {
	target := source.TargetOf(ctx)
	target.Identity = source.NewIdentity(user)
	return source.WithTarget(ctx, target)
}

// WithCluster returns a context whose requests go to another cluster: the same ones that
// [WithImpersonation] affects, with which it composes in either order.
//
// config may be built anew in every pass. Equal configurations under one name share a
// connection, and fields that are functions or interfaces are not compared. When a tenant
// reads with a new configuration, the ones that it has used under that name are
// disconnected, and their observers are woken to read again.
//
// Credentials that are new in every pass can share no connection, so keep them until they expire.
//
// The name appears in errors, logs and the debug page, and the configuration never does.
// Make it with [ConfigFromKubeconfig] if a tenant has written it.
func WithCluster(ctx context.Context, name string, config *rest.Config) context.Context {
	target := source.TargetOf(ctx)
	target.Cluster = source.NewCluster(name, config)
	return source.WithTarget(ctx, target)
}
