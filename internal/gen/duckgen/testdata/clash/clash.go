package clash

// +genduck
type BUILT struct {
	Image string `json:"image"`
}
