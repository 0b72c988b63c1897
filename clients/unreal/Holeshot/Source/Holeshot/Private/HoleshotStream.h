#pragma once

#include "CoreMinimal.h"
#include "HoleshotCore/background_client.h"
#include "RHIGPUReadback.h"

class FRHICommandListImmediate;
class FTextureRenderTargetResource;
class IImageWrapperModule;

/** Takes captures from the GPU to the bridge. Neither the game nor the render thread waits for either. */
class FHoleshotStream : public TSharedFromThis<FHoleshotStream, ESPMode::ThreadSafe>
{
public:
	FHoleshotStream(int32 Port, const holeshot::Hello& Hello, int32 InJpegQuality);

	/** Render thread. Starts to copy a capture; it is dropped if the GPU is too far behind. */
	void BeginCopy(FRHICommandListImmediate& RHICmdList, FTextureRenderTargetResource* Target, const holeshot::Frame& Frame);

	/** Render thread. Sends the newest copy that has arrived. */
	void SendNewest(FRHICommandListImmediate& RHICmdList);

	/** Game frames from a capture until its pixels can be read. */
	static constexpr double ReadbackFrameCount = 3;

	holeshot::BackgroundClient Client;

	/** The part of the last read-back's delay that was not charged to the budget. */
	std::atomic<double> UnchargedReadbackSeconds{0};

private:
	void SendAsJpeg(holeshot::Frame Frame);

	static constexpr uint32 SlotCount = 4;
	TUniquePtr<FRHIGPUTextureReadback> Readbacks[SlotCount];
	holeshot::Frame Frames[SlotCount];
	uint32 StartedCopyCount = 0;
	uint32 FinishedCopyCount = 0;

	const double MaxChargedReadbackSeconds;
	const int32 JpegQuality;
	IImageWrapperModule& ImageWrappers;
	std::atomic<bool> bEncoding{false};
};
