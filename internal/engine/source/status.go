package source

import "time"

// A WatchStatus describes one watch. It holds no object contents.
type WatchStatus struct {
	// Cluster and User name the connection. Each is empty for the factory's own.
	Cluster string `json:"cluster,omitempty"`
	User    string `json:"user,omitempty"`

	// Kind is written as Kind.group, and Version is the one watched.
	Kind    string `json:"kind"`
	Version string `json:"version,omitempty"`
	// Shape is what the watch carries: "whole" objects or "metadata".
	Shape string `json:"shape"`
	// Scope is "name", "namespace" or "cluster". It is empty for a kind that
	// cannot be watched at all, such as an unknown one.
	Scope     string `json:"scope,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	Selector  string `json:"selector,omitempty"`
	// Registered is set when a registered informer stands in for the watch.
	Registered bool `json:"registered,omitempty"`

	// Informer is set for the watch of one of the factory's own informers.
	Informer bool `json:"informer,omitempty"`
	// State is "Pending", "Live", "Reconnecting" (reads get the last known
	// values), or the reason of the error that reads get.
	State string    `json:"state"`
	Since time.Time `json:"since"`
	// LastError outlasts the failure that it describes. For a forbidden watch
	// it names the rights to grant.
	LastError string `json:"lastError,omitempty"`
	// Objects counts the cached objects that the watch keeps current, and
	// Dependents the references that it answers for.
	Objects    int `json:"objects"`
	Dependents int `json:"dependents"`
}

// The states of a watch that are not a failure.Reason.
const (
	StateLive         = "Live"
	StateReconnecting = "Reconnecting"
)

// ShapeOf returns the Shape of a watch that carries only metadata, or not.
func ShapeOf(onlyMetadata bool) string {
	if onlyMetadata {
		return "metadata"
	}
	return "whole"
}

// A ConnectionStatus describes one cluster, as one identity. It holds no credentials.
type ConnectionStatus struct {
	// Cluster and User are each empty for the factory's own.
	Cluster string `json:"cluster,omitempty"`
	User    string `json:"user,omitempty"`
	// State is "Live" if no watch is failing, and otherwise the state of one that is. It is
	// "Replaced" once the cluster has been given another configuration.
	State   string `json:"state"`
	Watches int    `json:"watches"`
	Objects int    `json:"objects"`
}

// A TenantStatus says what one tenant holds. A kind, a watch or a connection that
// several tenants use is charged to one of them, and cached bytes to each.
type TenantStatus struct {
	// Tenant is a namespace. It is empty for the references of cluster-scoped observers,
	// and for those that belong to no observer.
	Tenant      string `json:"tenant"`
	Kinds       int    `json:"kinds"`
	Watches     int    `json:"watches"`
	Connections int    `json:"connections"`
	Bytes       int    `json:"bytes"`
}

// A KindStatus says how the objects of a kind are held: by one of the factory's own informers,
// or else on demand, over all connections.
type KindStatus struct {
	// Kind is written as Kind.group.
	Kind string `json:"kind"`
	// Version and Type, the Go type that objects are decoded into, are set only for an informer.
	Version string `json:"version,omitempty"`
	Type    string `json:"type,omitempty"`
	// Duck is set for an informer of a duck type, whose kind a tenant's reference may have chosen.
	Duck bool `json:"duck,omitempty"`

	// On demand, the packed objects are the spare entries, and none is dropped.
	Decoded Held `json:"decoded"`
	Packed  Held `json:"packed"`
	Dropped Held `json:"dropped"`
	// Requests counts those made for the data of dropped objects. Inexact counts the old objects
	// and tombstones that handlers got without their data, because the server no longer had it.
	Requests int64 `json:"requests"`
	Inexact  int64 `json:"inexact"`
}

// Add counts another's objects and requests too.
func (s *KindStatus) Add(other KindStatus) {
	s.Decoded, s.Packed, s.Dropped = s.Decoded.plus(other.Decoded), s.Packed.plus(other.Packed), s.Dropped.plus(other.Dropped)
	s.Requests, s.Inexact = s.Requests+other.Requests, s.Inexact+other.Inexact
}

// Total counts the objects however they are held.
func (s KindStatus) Total() Held { return s.Decoded.plus(s.Packed).plus(s.Dropped) }

// Held counts objects, and estimates the bytes that they take.
type Held struct {
	Objects int `json:"objects"`
	Bytes   int `json:"bytes"`
}

func (h Held) plus(other Held) Held { return Held{h.Objects + other.Objects, h.Bytes + other.Bytes} }
