package source

// A SetStatus describes a set as its parent's last pass left it. It holds no object contents.
type SetStatus struct {
	Name string `json:"name"`
	// Cluster and User name the connection. Each is empty for the factory's own.
	Cluster  string        `json:"cluster,omitempty"`
	User     string        `json:"user,omitempty"`
	Children []ChildStatus `json:"children"`
}

// A ChildStatus says what a pass has done with one child, and whether the child is ready.
type ChildStatus struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Namespace is empty for a cluster-scoped kind.
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Action    Action `json:"action"`
	Ready     bool   `json:"ready"`
	// Message says why the child has failed, has been put off or is not ready.
	Message string `json:"message,omitempty"`
}

// An Action is what a pass has done with a child.
type Action string

// Package apply documents these.
const (
	Unchanged Action = "Unchanged"
	Created   Action = "Created"
	Changed   Action = "Changed"
	Repaired  Action = "Repaired"
	Adopted   Action = "Adopted"
	Recreated Action = "Recreated"
	Pruned    Action = "Pruned"
	Kept      Action = "Kept"
	Postponed Action = "Postponed"
	Failed    Action = "Failed"
)

// A Set is the Subscription in which a set lasts from one pass of its parent to the next.
type Set interface {
	Subscription
	Status() SetStatus
}
