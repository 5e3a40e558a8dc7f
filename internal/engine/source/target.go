package source

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"k8s.io/client-go/rest"

	"github.com/duckwatch/duckwatch/internal/failure"
)

// A Target says which connection a context's reads use. The zero Target is the factory's
// own cluster, as the factory's own identity.
type Target struct {
	Cluster  *Cluster
	Identity *Identity
}

// A Cluster is another cluster than the factory's own. It is immutable.
type Cluster struct {
	Name   string
	Config *rest.Config
	// Digest is equal for configurations that differ only in functions and interfaces.
	Digest [sha256.Size]byte
	// Opaque says that the credentials, if there are any, are in a function or an interface.
	Opaque bool
	err    error
}

// An Identity is a user to impersonate. It is immutable.
type Identity struct {
	rest.ImpersonationConfig
	// Key is equal for equal identities.
	Key string
	err error
}

type targetKey struct{}

// TargetOf returns that of ctx.
func TargetOf(ctx context.Context) Target {
	if t, ok := ctx.Value(targetKey{}).(*Target); ok {
		return *t
	}
	return Target{}
}

// WithTarget returns a context whose reads go to t.
func WithTarget(ctx context.Context, t Target) context.Context {
	return context.WithValue(ctx, targetKey{}, &t)
}

// Names returns those of the cluster and the user, each empty for the factory's own.
func (t Target) Names() (cluster, user string) {
	if t.Cluster != nil {
		cluster = t.Cluster.Name
	}
	if t.Identity != nil {
		user = t.Identity.UserName
	}
	return cluster, user
}

// Err says why nothing may be read from the target, or is nil.
func (t Target) Err() error {
	switch {
	case t.Cluster != nil && t.Cluster.err != nil:
		return t.Cluster.err
	case t.Identity != nil:
		return t.Identity.err
	}
	return nil
}

// Connect returns what serves the reads of a target, which are made for a tenant.
func Connect(s Source, t Target, tenant string) (Connection, error) {
	if t == (Target{}) {
		return s, nil
	}
	if err := t.Err(); err != nil {
		return nil, err
	}
	return s.Connection(t, tenant)
}

// NewIdentity copies config.
func NewIdentity(config rest.ImpersonationConfig) *Identity {
	// The order of groups means nothing.
	config.Groups, config.Extra = slices.Compact(slices.Sorted(slices.Values(config.Groups))), maps.Clone(config.Extra)
	texts := append([]string{config.UserName, config.UID}, config.Groups...)
	for key, values := range config.Extra {
		config.Extra[key], texts = slices.Clone(values), append(texts, values...)
	}
	if len(config.Extra) == 0 {
		config.Extra = nil
	}
	key, _ := json.Marshal(config) // it holds only strings
	id := &Identity{ImpersonationConfig: config, Key: string(key)}

	// HTTP drops the spaces around a header, and the server takes an empty one for none.
	switch i := slices.IndexFunc(texts, unfitForHeader); {
	case strings.TrimSpace(config.UserName) == "":
		id.err = failure.New(failure.Refused, "reference refused: the user to impersonate has no name")
	case i >= 0:
		id.err = failure.New(failure.Refused, "reference refused: cannot impersonate with %.64q, which has control characters, "+
			"spaces at an end, or more than %d bytes", texts[i], maxHeader)
	}
	return id
}

const maxHeader = 4096

func unfitForHeader(text string) bool {
	return len(text) > maxHeader || strings.TrimSpace(text) != text || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl)
}

// NewCluster copies config.
func NewCluster(name string, config *rest.Config) *Cluster {
	switch {
	case name == "":
		return &Cluster{err: failure.New(failure.Refused, "reference refused: the cluster has no name")}
	case config == nil || config.Host == "":
		// client-go would take an empty host for localhost.
		return &Cluster{err: failure.New(failure.Refused, "reference refused: cluster %.64q has no configuration, or one with no host", name)}
	}
	c := &Cluster{Name: name, Config: rest.CopyConfig(config)}
	c.Opaque = (config.Transport != nil || config.WrapTransport != nil) && config.ExecProvider == nil && config.AuthProvider == nil &&
		config.BearerToken+config.BearerTokenFile+config.Password+config.KeyFile == "" && len(config.KeyData) == 0
	compared, err := json.Marshal([]any{
		config.Host, config.APIPath, config.Username, config.Password, config.BearerToken, config.BearerTokenFile, config.Impersonate,
		config.AuthProvider, config.ExecProvider, config.TLSClientConfig, config.UserAgent, config.DisableCompression, config.QPS, config.Burst,
		proxyOf(config),
	})
	if c.Digest = sha256.Sum256(compared); err != nil {
		c.err = failure.New(failure.Refused, "reference refused: the configuration of cluster %.64q cannot be compared with others", name)
	}
	return c
}

// proxyOf returns the URL of the proxy to the server. A kubeconfig's proxy-url is known only
// to a function.
func proxyOf(config *rest.Config) string {
	server, err := url.Parse(config.Host)
	if err != nil || config.Proxy == nil {
		return ""
	}
	if proxy, err := config.Proxy(&http.Request{URL: server}); err == nil && proxy != nil {
		return proxy.String()
	}
	return ""
}
