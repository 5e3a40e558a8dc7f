package source

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime"
)

// A Handle holds a Source. duck.InformerFactory is defined as this type, so
// that other packages of this module reach the Source and users do not.
type Handle struct {
	source Source
	fake   bool
}

// NewHandle wraps s.
func NewHandle(s Source) *Handle { return &Handle{source: s} }

// Source returns what h wraps.
func (h *Handle) Source() Source { return h.source }

// A Provider returns the same Handle on every call. It may build it on the
// first, from the values of that call's context.
type Provider func(context.Context) (*Handle, error)

type providerKey struct{}

// A holder has a Handle, or else the Provider of one.
type holder struct {
	handle  *Handle
	provide Provider
	fake    bool
	left    bool
}

// With returns a context that holds h.
func With(ctx context.Context, h *Handle) context.Context {
	return context.WithValue(ctx, providerKey{}, &holder{handle: h})
}

// WithProvider returns a context whose Handle comes from p.
func WithProvider(ctx context.Context, p Provider) context.Context {
	return context.WithValue(ctx, providerKey{}, &holder{provide: p})
}

// Has reports whether ctx holds a Handle, without building it.
func Has(ctx context.Context) bool { return ctx.Value(providerKey{}) != nil }

// WithFake is WithProvider for a Provider that returns h, and marks h as the in-memory one.
func WithFake(ctx context.Context, h *Handle, p Provider) context.Context {
	h.fake = true
	return context.WithValue(ctx, providerKey{}, &holder{provide: p, fake: true})
}

// IsFake reports whether the Handle of ctx is an in-memory one, without building it.
func IsFake(ctx context.Context) bool {
	h, ok := ctx.Value(providerKey{}).(*holder)
	return ok && (h.fake || h.handle != nil && h.handle.fake)
}

// From returns the Handle of ctx.
func From(ctx context.Context) (*Handle, error) {
	h, ok := ctx.Value(providerKey{}).(*holder)
	if !ok {
		return nil, errors.New("the context holds no informer factory: start with sharedmain, " +
			"call duck.WithInformerFactory, or import pkg/duck/fake in a test")
	}
	if h.handle != nil {
		return h.handle, nil
	}
	return h.provide(ctx)
}

// In returns the Source of a context that was made by With, as that of a pass is, or nil. It
// never has a Provider build one.
func In(ctx context.Context) Source {
	if h, ok := ctx.Value(providerKey{}).(*holder); ok && h.handle != nil {
		return h.handle.source
	}
	return nil
}

// Leave is With for the factory of a manager or a controller, in the contexts that it hands out.
func Leave(ctx context.Context, h *Handle) context.Context {
	return context.WithValue(ctx, providerKey{}, &holder{handle: h, left: true})
}

// Given reports whether the program has put a Handle in ctx. One that was only left there may be
// for another cluster, so a manager that starts with ctx must not take it over.
func Given(ctx context.Context) bool {
	h, ok := ctx.Value(providerKey{}).(*holder)
	return ok && !h.left
}

// Bare returns the context for a request that a connection makes itself. A transport in its
// configuration finds no target there to follow again, and no factory to tell of a write again.
func Bare(ctx context.Context) context.Context {
	return context.WithValue(WithTarget(ctx, Target{}), providerKey{}, struct{}{})
}

type schemeKey struct{}

// WithScheme returns a context that holds the scheme of a host framework's Go types.
func WithScheme(ctx context.Context, scheme *runtime.Scheme) context.Context {
	return context.WithValue(ctx, schemeKey{}, scheme)
}

// Scheme returns that of ctx, or nil.
func Scheme(ctx context.Context) *runtime.Scheme {
	scheme, _ := ctx.Value(schemeKey{}).(*runtime.Scheme)
	return scheme
}

type tenantKey struct{}

// WithTenant returns a context whose live reads take the tenant's turn.
func WithTenant(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

// Tenant returns the tenant that ctx was given, or else that of its pass, or "".
func Tenant(ctx context.Context) string {
	tenant, given := ctx.Value(tenantKey{}).(string)
	if pass := PassOf(ctx); !given && pass != nil {
		return pass.Observer().Namespace
	}
	return tenant
}
