// Package duck holds the example's duck type.
package duck

// +genduck

// Build is any kind that publishes the image it has built.
type Build struct {
	Status struct {
		Image string `json:"image"`
	} `json:"status"`
}
