#include "HoleshotStream.h"

#include "Async/Async.h"
#include "IImageWrapper.h"
#include "IImageWrapperModule.h"
#include "Modules/ModuleManager.h"
#include "RHICommandList.h"
#include "Runtime/Launch/Resources/Version.h"
#include "TextureResource.h"

FHoleshotStream::FHoleshotStream(int32 Port, const holeshot::Hello& Hello, int32 InJpegQuality)
	: Client(Port, Hello)
	, MaxChargedReadbackSeconds(ReadbackFrameCount / Hello.fps)
	, JpegQuality(InJpegQuality)
	, ImageWrappers(FModuleManager::LoadModuleChecked<IImageWrapperModule>(TEXT("ImageWrapper")))
{
}

void FHoleshotStream::BeginCopy(FRHICommandListImmediate& RHICmdList, FTextureRenderTargetResource* Target, const holeshot::Frame& Frame)
{
	FRHITexture* Texture = Target->GetRenderTargetTexture();
	if (!Texture || StartedCopyCount - FinishedCopyCount == SlotCount)
	{
		return;
	}
	const uint32 Slot = StartedCopyCount++ % SlotCount;
	if (!Readbacks[Slot])
	{
		Readbacks[Slot] = MakeUnique<FRHIGPUTextureReadback>(TEXT("Holeshot"));
	}
	Frames[Slot] = Frame;
	RHICmdList.Transition(FRHITransitionInfo(Texture, ERHIAccess::Unknown, ERHIAccess::CopySrc));
	Readbacks[Slot]->EnqueueCopy(RHICmdList, Texture);
	RHICmdList.Transition(FRHITransitionInfo(Texture, ERHIAccess::CopySrc, ERHIAccess::SRVMask));
}

void FHoleshotStream::SendNewest(FRHICommandListImmediate& RHICmdList)
{
	int32 Slot = INDEX_NONE;
	while (FinishedCopyCount != StartedCopyCount && Readbacks[FinishedCopyCount % SlotCount]->IsReady())
	{
		Slot = static_cast<int32>(FinishedCopyCount++ % SlotCount);
	}
	if (Slot == INDEX_NONE)
	{
		return;
	}
	void* Pixels = nullptr;
	int32 RowPixels = 0;
#if ENGINE_MAJOR_VERSION >= 5
	Pixels = Readbacks[Slot]->Lock(RowPixels);
#else
	Readbacks[Slot]->LockTexture(RHICmdList, Pixels, RowPixels);
#endif
	if (!Pixels)
	{
		return;
	}
	holeshot::Frame Frame = Frames[Slot];
	// A game that runs below Fps reads back later, which would leave none of the budget. So its
	// deadlines are extended by that much, up to a limit that a stalled game still exceeds.
	const double MaxExtensionSeconds = FMath::Min(ReadbackFrameCount * Frame.interval_s, 0.5);
	const double ExcessSeconds = holeshot::now_s() - Frame.taken_s - MaxChargedReadbackSeconds;
	UnchargedReadbackSeconds = FMath::Min(FMath::Max(ExcessSeconds, 0.0), MaxExtensionSeconds);
	Frame.taken_s += UnchargedReadbackSeconds;
	Frame.image.data = static_cast<const uint8*>(Pixels);
	Frame.image.row_bytes = 4 * static_cast<size_t>(RowPixels);
	if (JpegQuality > 0)
	{
		SendAsJpeg(Frame);
	}
	else
	{
		Client.send(Frame);
	}
	Readbacks[Slot]->Unlock();
}

void FHoleshotStream::SendAsJpeg(holeshot::Frame Frame)
{
	if (bEncoding.exchange(true))
	{
		return;
	}
	const int32 RowBytes = 4 * Frame.image.width;
	TArray<uint8> Pixels;
	Pixels.Reserve(RowBytes * Frame.image.height);
	for (int32 Row = 0; Row < Frame.image.height; ++Row)
	{
		Pixels.Append(Frame.image.data + Row * Frame.image.row_bytes, RowBytes);
	}
	AsyncTask(ENamedThreads::AnyHiPriThreadHiPriTask, [Self = AsShared(), Frame, Bgra = MoveTemp(Pixels)]() mutable
	{
		const TSharedPtr<IImageWrapper> Encoder = Self->ImageWrappers.CreateImageWrapper(EImageFormat::JPEG);
		if (Encoder.IsValid() && Encoder->SetRaw(Bgra.GetData(), Bgra.Num(), Frame.image.width, Frame.image.height, ERGBFormat::BGRA, 8))
		{
			const auto& Jpeg = Encoder->GetCompressed(Self->JpegQuality);
			Frame.image.encoding = holeshot::Encoding::jpeg;
			Frame.image.data = Jpeg.GetData();
			Frame.image.jpeg_bytes = static_cast<size_t>(Jpeg.Num());
			Self->Client.send(Frame);
		}
		Self->bEncoding = false;
	});
}
